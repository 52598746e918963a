"""Algorithms that users declare outside the package, with their own flags, sources and buffers."""

import json
import shutil

import numpy as np
import pytest

import distrl as api
from distrl.algorithms import resolve
from distrl.errors import FatalError
from distrl.storage import trust
from tests import own_algorithms
from tests.commands import REPOSITORY, Commands

MUNCHAUSEN = "--algorithm=experiments.examples.munchausen:SPEC"
BANDIT = ("--algorithm=tests.own_algorithms:SPEC", "--env_name=CartPole-v1", "--good_action=0")
BANDIT += ("--num_iterations=40", "--learning_rate_schedule=linear(1e-2,0)", "--eval_interval=80")


def test_the_example_is_short_and_its_flags_are_in_the_help(distrl):
    assert (REPOSITORY / "experiments/examples/munchausen.py").read_text().count("\n") < 80
    shown = distrl.start("train", MUNCHAUSEN, "--helpfull", fresh=True).wait()
    assert "--munchausen_scale=0.9" in shown.stdout and "--entropy_temperature=" in shown.stdout
    assert "--n_step=1" in shown.stdout and "--double_q" not in shown.stdout
    assert not shown.stderr


def test_its_flags_are_checked_saved_and_changed_on_a_resume(distrl):
    small = ("--env_name=CartPole-v1", "--initial_collect_steps=0", "--eval_interval=0")
    distrl.start_train(MUNCHAUSEN, "--munchausen_scale=2").refused("at most 1")
    distrl.train(MUNCHAUSEN, *small, "--munchausen_scale", "0", "--num_iterations=1")
    distrl.train("--munchausen_scale=0.5", "--num_iterations=2")
    saved = json.loads((distrl.root / "config.json").read_text())
    assert (saved["munchausen_scale"], saved["entropy_temperature"]) == (0.5, 0.03)
    before, after = (line["munchausen_bonus"] for line in distrl.lines())
    assert after < before == 0


def test_a_built_in_algorithm_does_not_take_another_s_own_flag(distrl):
    distrl.start_train("--algorithm=dqn", "--munchausen_scale=1").refused("Unknown flag")


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("    n_step: float = setting(1.5, 'Help.')", "declares --n_step with another type"),
        ("    seed: int = setting(1, 'Help.')", "declares --seed, which every run has"),
        ("    clock: float = setting(1.0, 'Help.')", "declares --clock, which every run has"),
    ],
)
def test_a_flag_that_clashes_with_another_is_refused(body, complaint, tmp_path, monkeypatch):
    module = f"clash_{len(body)}"
    (tmp_path / f"{module}.py").write_text(f"""
from __future__ import annotations
import dataclasses
from distrl.algorithms.settings.ppo import PPO_SPEC, PPOConfig
from distrl.config.settings import setting

@dataclasses.dataclass(frozen=True)
class Own(PPOConfig):
{body}

SPEC = PPO_SPEC.derive("own", settings=Own)
""")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(FatalError, match=complaint):
        resolve.new_config({"algorithm": f"{module}:SPEC", "env_name": "CartPole-v1"})


def test_a_module_that_runs_tensorflow_on_import_is_refused_before_any_fork(distrl):
    code = "import tensorflow as tf\nfrom tests.own_algorithms import SPEC\ntf.ones(2) + 1\n"
    (distrl.folder / "eager.py").write_text(code)
    distrl.start_train("--algorithm=eager:SPEC", *BANDIT[1:]).refused("as it is imported")


def test_a_source_that_takes_no_env_steps_needs_a_budget_in_rounds():
    with pytest.raises(FatalError, match="give its budget as --num_iterations"):
        resolve.new_config({"algorithm": "tests.own_algorithms:SPEC", "env_name": "CartPole-v1"})


def test_the_budget_in_train_steps_leaves_out_the_rounds_before_training_starts():
    given = {"algorithm": "tests.own_algorithms:SPEC", "num_iterations": 40}
    assert resolve.from_dict(given | {"initial_collect_steps": 320}).budget == 4 * 31


def test_any_saved_setting_that_names_code_must_have_been_named_by_the_user():
    values = {"reward_function": "json:loads", "server": "localhost:80", "label": "plain"}
    with pytest.raises(FatalError, match=r"add --reward_function=json:loads\.$"):
        trust.require_named(values, [], "config.json")
    trust.require_named(values, ["reward_function"], "config.json")


@pytest.fixture(scope="module")
def bandit(tmp_path_factory):
    with Commands(tmp_path_factory.mktemp("bandit")) as commands:
        commands.first = commands.train(*BANDIT)
        yield commands


@pytest.mark.slow
class TestASourceThatTakesNoEnvSteps:
    def test_it_trains_on_the_clock_of_train_steps(self, bandit):
        lines = bandit.lines()
        assert (lines[-1]["env_steps"], lines[-1]["train_steps"]) == (0, 160)
        assert lines[20]["learning_rate"] == pytest.approx(5e-3)
        assert lines[9]["replay_steps"] == 2 * 10 * 32
        assert [line["train_steps"] for line in bandit.lines("eval.jsonl")] == [0, 80, 160]
        assert (bandit.root / "checkpoints/distrl-000000000160.npz").exists()
        assert "Finished: 160 steps" in bandit.first.stdout
        assert not list(bandit.root.glob("logs/actor*"))
        actions = api.load_policy(bandit.root)(np.random.default_rng(0).normal(size=(50, 4)))
        assert not np.any(actions)

    def test_it_resumes_to_the_same_weights(self, bandit, distrl):
        (distrl.folder / "crash").touch()
        assert "Resuming at" in distrl.train(*BANDIT, "--checkpoint_interval_secs=0").stdout
        distrl.assert_same_as(bandit)

    def test_python_takes_the_spec_itself(self, bandit, tmp_path):
        config = dict(flag[2:].split("=") for flag in BANDIT)
        result = api.train(config | {"root_dir": tmp_path, "algorithm": own_algorithms.SPEC})
        assert result.weights_sha256 == bandit.result["weights_sha256"]

    def test_a_report_plots_it_against_train_steps(self, bandit, distrl):
        distrl.start("report", bandit.root, "--out=report").wait()
        assert "by train steps" in (distrl.folder / "report/index.html").read_text()

    def test_someone_else_s_folder_does_not_get_its_spec_imported(self, bandit, distrl):
        shutil.copytree(bandit.root, distrl.root)
        (distrl.folder / "trap.py").write_text("open('sprung', 'w')")
        config = distrl.root / "config.json"
        config.write_text(config.read_text().replace("tests.own_algorithms", "trap"))
        for flags in (["--num_iterations=41"], ["--good_action=0"], ["--good_action=0", "--help"]):
            distrl.start_train(*flags).refused("--algorithm=trap:SPEC")
        assert not (distrl.folder / "sprung").exists()
