"""Sees one training run through to its end, on as many TPU VMs as that takes."""

import contextlib
import signal
import time
import uuid
from collections.abc import Callable, Sequence

import on_host
from bundle import Bundle
from gcloud import CommandFailed, Gcloud
from host import Host, News
from plan import Plan
from vm import TpuVm

from distrl.config.cluster_config import DEFAULT_PORT
from distrl.errors import DistrlError, FatalError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STARTS_PER_VM = 3
_GRACE_POLLS = 4  # A VM shuts down before its state says why.


class Job:
    def __init__(self, plan: Plan, training_flags: Sequence[str], bundle: Bundle) -> None:
        launch_id = uuid.uuid4().hex[:12]
        self._plan, self._training_flags, self._bundle = plan, training_flags, bundle
        self._gcloud = gcloud = Gcloud(plan)
        self._say = gcloud.say
        self._vm = TpuVm(plan, gcloud, launch_id)
        self._tpu_host = Host(plan.name, plan, gcloud, launch_id, tpu=True)
        self._actor_hosts = [
            Host(name, plan, gcloud, launch_id, tpu=False) for name in plan.actor_hosts
        ]
        self._acting: list[Host] = []
        self._training = False

    def run(self) -> None:
        self._vm.require_name_free()
        with contextlib.ExitStack() as cleanup:
            try:
                for host in self._actor_hosts:  # First, while no TPU is being paid for.
                    cleanup.callback(self._try, host.uninstall, f"Remove {host.folder} there.")
                    host.install(self._bundle)
                cleanup.callback(self._release_vm)
                self._train_through_preemptions()
            except DistrlError as error:
                if self._vm.may_exist and not self._plan.keep_vm:
                    self._say(f"Stopping: {str(error).splitlines()[0]}")
                raise
            finally:
                for number in STOP_SIGNALS:  # A second Ctrl-C would leave the VM billing.
                    signal.signal(number, signal.SIG_IGN)
        self._say(f"Finished. The run is in {self._plan.root_dir}.")

    def _train_through_preemptions(self) -> None:
        plan = self._plan
        for attempt in range(plan.max_preemptions + 1):
            if not (attempt and (address := self._vm.wait_for_return())):
                self._vm.delete()  # A preempted VM keeps its name and cannot be started again.
                address = self._vm.create()
            try:
                self._tpu_host.install(self._bundle)
                return self._train(address)
            except DistrlError as error:
                polls = 0 if isinstance(error, FatalError) else _GRACE_POLLS
                if not (loss := self._vm.loss(wait_secs=polls * plan.poll_secs)):
                    raise
                self._training = False
                self._say(f"{plan.name} is {loss}.")
        raise DistrlError(
            f"The VM was lost more than --max_preemptions={plan.max_preemptions} times. "
            "The same command resumes the run."
        )

    def _train(self, address: str) -> None:
        key = [f"--cluster_key={on_host.KEY}"]
        serving = [*key, f"--reverb_port={DEFAULT_PORT}"] if self._actor_hosts else []
        train = ["train", "--tpu=local", f"--root_dir={self._plan.root_dir}", *serving]
        train.append(f"--reverb_env={on_host.REVERB_ENV}")
        actor = ["actor", f"--replay_buffer_server_address={address}:{DEFAULT_PORT}", *key]
        for _ in range(_STARTS_PER_VM):
            self._say("Starting training.")
            self._training = True
            self._tpu_host.start([*train, *self._training_flags])
            self._start_actors(actor)
            exit_code = self._follow()
            self._training = False
            if exit_code == 0:
                return
            if exit_code == FatalError.exit_code:
                raise FatalError(
                    "Training ended with the error above, which a restart would repeat."
                )
            self._say(f"Training {_ending(exit_code)}.")
        raise DistrlError(f"Training failed {_STARTS_PER_VM} times on one VM.")

    def _follow(self) -> int | None:
        """Shows the output of training, and returns its exit code."""
        plan, heard_at = self._plan, time.monotonic()
        while True:
            try:
                news = self._tpu_host.poll()
            except CommandFailed as error:
                if self._vm.loss():
                    raise
                self._say(f"Trying again. {error}")
            else:
                _show(news)
                if not news.running:
                    return news.exit_code
                if news.output:
                    heard_at = time.monotonic()
            if time.monotonic() - heard_at > plan.silence_timeout_secs:
                raise DistrlError(
                    "Nothing was heard from training for "
                    f"--silence_timeout_secs={plan.silence_timeout_secs:g}."
                )
            self._acting = [host for host in self._acting if self._still_acting(host)]
            time.sleep(plan.poll_secs)

    def _start_actors(self, arguments: list[str]) -> None:
        """A host that fails is left out: the other actors take over its shards."""
        self._acting = []
        for host in self._actor_hosts:
            try:
                host.start(arguments, self._plan.actors_per_host)
                self._acting.append(host)
            except CommandFailed as error:
                self._say(f"Going on without {host.name}. {error}")

    def _still_acting(self, host: Host) -> bool:
        try:
            news = host.poll()
        except CommandFailed as error:
            self._say(f"No longer following {host.name}. {error}")
            return False
        _show(news, f"[{host.name}] ")
        if not news.running and news.exit_code != 0:
            self._say(f"Going on without {host.name}: an actor {_ending(news.exit_code)}.")
        return news.running

    def _release_vm(self) -> None:
        if self._training:
            self._try(self._tpu_host.stop, "Training resumes from an earlier checkpoint.")
        if not self._plan.keep_vm:
            self._vm.delete()
        elif self._vm.may_exist:
            self._say(f"Kept {self._plan.name}. To delete it: {self._vm.delete_command}")

    def _try(self, action: Callable[[], None], advice: str) -> None:
        try:
            action()
        except CommandFailed as error:
            self._say(f"{error}\n{advice}")


def _show(news: News, prefix: str = "") -> None:
    with contextlib.suppress(OSError):  # The reader left. Training goes on.
        for line in news.output.splitlines():
            print(prefix + line, flush=True)


def _ending(exit_code: int | None) -> str:
    return "vanished" if exit_code is None else f"ended with exit code {exit_code}"
