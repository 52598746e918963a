"""Trains MuJoCo PPO on a single-host TPU VM, and resumes on a new one after preemption.

  .venv/bin/python experiments/tpu_vm --zone=us-central2-b --root_dir=gs://BUCKET/ant --spot \\
      -- --env_name=Ant-v5 --total_env_steps=1e8

Flags after -- go to `distrl train`. This has never run on a TPU: read docs/tpu.md, and start with
--dry_run.
"""

import dataclasses
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import training_flags
from absl import app, flags
from bundle import Bundle
from job import STOP_SIGNALS, Job
from plan import Plan

from distrl.config import settings
from distrl.errors import DistrlError

_DEFINE = {
    str: flags.DEFINE_string,
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}
for _each in settings.settings_of(Plan):
    _DEFINE[_each.kind](_each.name, _each.default, _each.help)
flags.DEFINE_list("actor_hosts", [], "Existing Compute Engine VMs in --zone to run more actors on.")
flags.DEFINE_multi_string("create_flags", [], "A flag for `tpu-vm create`. May be repeated.")


def main(argv: Sequence[str]) -> None:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        plan = Plan(
            **{each.name: flags.FLAGS[each.name].value for each in dataclasses.fields(Plan)}
        )
        training = training_flags.checked(argv[1:])
        with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
            bundle = Bundle(Path(folder), with_key=bool(plan.actor_hosts))
            if not plan.dry_run:
                bundle.build()
            Job(plan, training, bundle).run()
    except DistrlError as error:
        print(f"tpu_vm: error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    app.run(main)
