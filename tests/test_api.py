"""`distrl.train`, called from real scripts."""

import functools
import json
import os
import pathlib
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrl as api
from distrl import caller
from distrl.algorithms.resolve import from_dict, resumed_with
from distrl.api import request
from distrl.api.callbacks import Responder
from distrl.storage import records, results
from distrl.storage.files import open_folder
from distrl.system import handover
from tests.commands import REPOSITORY, Commands, has_ended, wait_for

SMALL = {
    "num_envs": 8,
    "envs_per_shard": 4,
    "collect_sequence_length": 16,
    "minibatch_size": 128,
    "num_epochs": 1,
    "num_actors": 1,
    "eval_episodes": 2,
}


def start_script(distrl, text):
    prelude = f"import distrl\nconfig = {SMALL | {'root_dir': str(distrl.root)}}\n"
    (distrl.folder / "script.py").write_text(prelude + textwrap.dedent(text))
    return distrl.start(module="script")


def test_importing_distrl_and_a_refused_call_leave_the_caller_as_it_was(tmp_path):
    program = """
        import os, sys
        before = dict(os.environ)
        import distrl
        assert [name for name in sys.modules if name.startswith("distrl.")] == []
        try:
            distrl.train({"root_dir": sys.argv[1], "num_env": 2})
        except distrl.DistrlError as error:
            print(error)
        assert dict(os.environ) == before and not {"numpy", "tensorflow"} & set(sys.modules)
    """
    command = [sys.executable, "-c", textwrap.dedent(program), tmp_path / "run"]
    output = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    assert "Did you mean --num_envs?" in output
    assert not (tmp_path / "run").exists()
    assert all(getattr(api, name) for name in api.__all__)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"root_dir": None}, "needs a root_dir"),
        ({"seed": 1.5}, "--seed must be a whole number"),
        ({"seed": {1}}, "not set"),
        ({"--seed": 1}, "not the name of a setting"),
        ({"env_name": functools.partial(print, threading.Lock())}, "cannot be sent"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, config, words):
    with pytest.raises(api.DistrlError, match=words):
        api.train({"root_dir": tmp_path / "run"} | config)


def test_python_values_become_flags():
    config = {"root_dir": pathlib.Path("a b"), "a": 1e6, "b": np.array([8, 4]), "c": np.False_}
    config |= {"d": None, "e": {"x": np.float32(0.5)}, "f": json.dumps}
    flags = ["root_dir=a b", "a=1000000", "b=8,4", "c=false", "d=None", 'e={"x": 0.5}']
    assert request.from_config(config) == ([f"--{f}" for f in [*flags, "f=json:dumps"]], {})


def test_a_local_function_is_handed_over_under_a_steady_name(monkeypatch):
    def make():
        return SMALL["num_envs"]

    flags, pickles = request.from_config({"root_dir": "run", "env_name": make})
    assert flags[1] == "--env_name=distrl.caller:make"
    with pytest.raises(api.DistrlError, match="only in the script or notebook"):
        caller.make()
    monkeypatch.setattr(handover, "PICKLES", pickles)
    assert caller.make() == 8


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (False, "Return a dict"),
        ({"env_steps": 1}, "which distrl logs"),
        ({"mine": "1"}, "not a number"),
        ({"mine": np.ones(2)}, "not a number"),
        ({3: 1}, "named a scalar 3"),
    ],
)
def test_a_callback_may_return_only_new_numbers(returned, words):
    event = {"kind": "iteration", "metrics": {"iteration": 1, "env_steps": 8}}
    with pytest.raises(api.DistrlError, match=words):
        Responder([lambda _: returned]).reply_to({"id": "", "event": event, "again": False})


def test_callbacks_log_and_stop_across_a_restart_of_the_learner(distrl, capsys):
    config = SMALL | {"root_dir": distrl.root, "env_name": "Hopper-v5", "policy_lag": 1}
    seen = []

    def stop_once(event):
        if event.kind == "evaluation":
            return {"doubled": 2 * event.metrics["eval_return"]}
        if event.iteration == 4 and 4 not in seen:
            event.stop()
            children = psutil.Process().children(recursive=True)
            title = f"distrl learner --root_dir={distrl.root}"
            next(c for c in children if title in " ".join(c.cmdline())).kill()
        seen.append(event.iteration)
        return {"square": np.int64(event.iteration**2), "undefined": np.nan}

    result = api.train(config, callbacks=[stop_once])
    assert (result.stopped_by, result.iteration) == ("callback", 4)
    assert "Restarting learner" in capsys.readouterr().err
    assert [(x["square"], x["undefined"]) for x in distrl.lines()] == [
        (n, None) for n in (1, 4, 9, 16)
    ]
    assert distrl.lines("eval.jsonl")[-1]["doubled"] == 2 * result.eval_return
    events = EventAccumulator(str(distrl.root / "train")).Reload()
    assert [point.value for point in events.Scalars("square")][-4:] == [1, 4, 9, 16]
    assert os.path.exists(f"{result.policy_dir}/saved_model.pb")

    assert api.train(config, callbacks=[lambda event: event.stop()]) == result
    assert "Already finished at a callback's request" in capsys.readouterr().out

    def fail_later(event):
        return {"inverse": 1 / (7 - event.iteration)}

    with pytest.raises(ZeroDivisionError):
        api.train(config, callbacks=[fail_later])
    assert "Saved at 768 steps" in capsys.readouterr().out
    assert [line["iteration"] for line in distrl.lines()] == [1, 2, 3, 4, 5, 6]


def test_a_script_trains_its_own_environment_and_takes_the_run_along_when_killed(distrl):
    script = start_script(
        distrl,
        """
        import gymnasium, time
        from gymnasium.envs.classic_control import CartPoleEnv

        class Generous(CartPoleEnv):
            def step(self, action):
                return super().step(action)[0], 7.0, True, False, {}

        def stall(event):
            if event.iteration == 3:
                print("Stalling.", flush=True)
                time.sleep(1000)

        gymnasium.register("Generous-v0", "__main__:Generous")
        distrl.train(config | {"env_name": "Generous-v0"}, callbacks=[stall])
        """,
    )
    script.says("Stalling.")
    children = script.children()
    script.process.send_signal(signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, children)), "the run to end")
    assert [line["train_return"] for line in distrl.lines()] == [7, 7]
    assert (distrl.root / "checkpoints/distrl-000000000256.npz").exists()


def test_stop_at_return_waits_for_enough_episodes_and_is_a_finish(distrl):
    flags = (*Commands.SMALL, "--env_name=CartPole-v1", "--num_actors=1", "--stop_at_return=5")
    assert "Finished at --stop_at_return" in distrl.train(*flags).stdout
    result, lines = distrl.result, distrl.lines()
    assert (result["stopped_by"], result["iteration"]) == ("stop_at_return", len(lines))
    assert result["train_return"] == lines[-1]["train_return"]
    assert lines[-2]["train_return"] >= 5  # Over too few episodes.
    assert result["eval_return"] == distrl.lines("eval.jsonl")[-1]["eval_return"]
    assert api.train({"root_dir": distrl.root}).wall_secs == result["wall_secs"]

    folder = open_folder(str(distrl.root))
    for goal in (None, result["train_return"] + 1):
        config = resumed_with(
            from_dict(records.load_run(folder).settings), {"stop_at_return": goal}
        )
        assert results.finished(folder, config) is None
