"""What every algorithm in the registry must do."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from distrl.acting.rollout import Rollout
from distrl.algorithms import registry, resolve
from distrl.algorithms.dqn import DQN
from distrl.algorithms.settings.ddpg import DDPGConfig
from distrl.algorithms.settings.sac import SACConfig
from distrl.core.policy import NamedVariables
from distrl.errors import FatalError
from distrl.export import saved
from distrl.export.exporter import Exporter
from distrl.learner import update
from distrl.learner.update import Update
from distrl.storage import checkpoints
from distrl.storage.files import LocalFolder
from tests.commands import REPOSITORY
from tests.in_process import Run

CUE = "tests.sample_tasks:Cue"
SARSA = "experiments.examples.custom_algorithm:SoftSarsa"
every_algorithm = pytest.mark.parametrize("name", registry.ALGORITHMS)


def small(name, delay=0, **settings):
    """Settings for the cue task with actions that suit, of those that the algorithm has."""
    spec = registry.ALGORITHMS[name]
    action = "box" if issubclass(spec.settings, DDPGConfig | SACConfig) else "discrete"
    wanted = {
        "algorithm": name,
        "env_kwargs": {"observation": "multi_binary", "action": action, "delay": delay},
        "actor_fc_layers": (32,),
        "value_fc_layers": (32, 32),
        "num_envs": 8,
        "collect_sequence_length": 16,
        "minibatch_size": 32,
        "samples_per_insert": 8,
        "initial_collect_steps": 256,
        "epsilon_schedule": "0.3",
        "value_updates": 2,
    } | settings
    known = registry.settings_for(spec)
    return {setting: value for setting, value in wanted.items() if setting in known}


@pytest.mark.slow
@every_algorithm
def test_it_learns_a_small_task_and_its_export_acts_as_it_does(name, tmp_path):
    with Run(CUE, **small(name)) as run:
        assert run.train(40_000, until=0.9) >= 0.9
    folder, spaces = LocalFolder(str(tmp_path)), run.task.spaces
    Exporter(run.policy, spaces, None).export(folder, "policy", 0, 0, 0.0)
    batch = Rollout(run.policy, spaces, 1, 8, greedy=True)(run.episodes, run.rng)
    loaded = saved.LoadedPolicy(folder, "policy")
    action = loaded(batch.observation[0][0], np.zeros(8), np.ones(8, bool))
    np.testing.assert_allclose(action, spaces.action.for_env(batch.action[0])[0], atol=1e-5)


@pytest.mark.slow
@every_algorithm
def test_it_bootstraps_at_time_limits_and_a_checkpoint_holds_all_its_state(name, tmp_path):
    """A reward of 1 for ever is worth 5 at this discount. The two steps of an episode give 1.8."""
    settings = small(name, discount_factor=0.8, max_episode_steps=2, target_update_tau=0.1)
    settings["env_kwargs"] |= {"delay": 10, "wage": 1.0}
    with Run(CUE, **settings, debug_summaries=True, learning_rate=3e-3) as run:
        for _ in range(60):
            metrics = run.iterate()
        value = metrics.get("q_value") or run.histograms["debug/values"].mean()
        assert value == pytest.approx(5, abs=0.5)

        folder, rounds = LocalFolder(str(tmp_path)), [run.collect_round() for _ in range(2)]
        checkpoints.save(folder, run.state)
        rows = list(run.rows)
        expected = [(run.iterate(data), run.state.variables) for data in rounds]
        run.resume(checkpoints.load_newest(folder), rows)
        np.testing.assert_equal([(run.iterate(x), run.state.variables) for x in rounds], expected)


@pytest.mark.parametrize("name", ["impala", "pg", "apex_dqn"])  # One for each kind of buffer.
def test_a_resume_with_another_number_of_actors_ends_with_the_same_weights(name, distrl):
    settings = small(name, envs_per_shard=4, eval_interval=0, policy_save_interval=0)
    task = "Hopper-v5" if settings.pop("env_kwargs")["action"] == "box" else "CartPole-v1"
    flags = [f"--{setting}={value}" for setting, value in settings.items()]
    flags += [f"--env_name={task}", "--num_iterations=9", "--checkpoints_at=768"]
    distrl.train(*flags, "--num_actors=2")
    undisturbed = distrl.result["weights_sha256"]

    # This leaves what a kill before the last checkpoint would: metrics and replay rows run ahead.
    for path in [*distrl.root.glob(f"{checkpoints.RECENT}/*.npz"), distrl.root / "result.json"]:
        path.unlink()
    before = checkpoints.load_newest(LocalFolder(str(distrl.root)))
    output = distrl.train("--num_actors=1").stdout
    assert "Resuming at 768 steps" in output
    assert ("Replay resumes with 768 steps" in output) == ("samples_per_insert" in settings)
    assert distrl.result["weights_sha256"] == undisturbed and distrl.result["exactly_repeatable"]
    after, lines = checkpoints.load_newest(LocalFolder(str(distrl.root))), distrl.lines()
    assert [line["iteration"] for line in lines] == [*range(1, 10)]
    assert 0 < lines[5]["train_steps"] < lines[8]["train_steps"]
    # The optimizer counts on from where it was.
    betas = {"critic_adam/decays": 0.999, "adam/decays": 0.999, "soap/decays": 0.99}
    decays = next(name for name in betas if name in after.variables)
    steps = np.log(after.variables[decays][1] / before.variables[decays][1]) / np.log(betas[decays])
    assert round(steps) == (after.train_steps - before.train_steps) // settings.get(
        "value_updates", 1
    )


def report_two_replicas(names):
    """Runs in a process of its own, since devices can be set up only once."""
    from distrl.launch.devices import open_devices

    mirrored = resolve.from_dict({"strategy": "mirrored", "num_replicas": 2})
    strategy = open_devices(contextlib.ExitStack(), mirrored).strategy
    # Compiling for each replica is slow, and `test_ppo.py` checks that it changes nothing.
    update._is_faster_without_xla = lambda _: True
    gaps = {}
    for name in names:
        weights = []
        for each in (None, strategy):
            with Run(CUE, each, **small(name, delay=2, samples_per_insert=1)) as run:
                if not weights:
                    batch = run.collect()._replace(weight=run.trainer.buffer.example.weight)
                Update(run.algorithm, each, batch)(batch, 0, 0)
                arrays = NamedVariables(run.algorithm.network_variables).read().values()
                weights.append(np.concatenate([array.ravel() for array in arrays]))
        gaps[name] = float(np.abs(weights[0] - weights[1]).max())
    print(json.dumps(gaps))


# One algorithm for each loss. The others differ from these only in their data or exploration.
@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [["ppo", "a2c", "impala"], ["awr", "sampling_awr", "dqn", "c51", "qrdqn"], ["td3", "sac"]],
    ids=["policy_gradients", "replay", "actor_critics"],
)
def test_two_replicas_make_the_same_update_as_one(names):
    code = f"from tests.test_algorithms import report_two_replicas; report_two_replicas({names})"
    run = subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert json.loads(run.stdout) == pytest.approx(dict.fromkeys(names, 0), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a2c", {"advantage": "n_step", "normalize_advantages": False}),
        ("a2c", {"advantage": "td_lambda", "network": "lstm"}),
        ("awr", {"network": "transformer"}),
        ("sampling_awr", {"network": "transformer"}),
        ("dqn", {"frame_stack": 2, "double_q": False, "dueling": False}),
        ("td3", {"frame_stack": 2, "exploration_noise": "ou"}),
    ],
)
def test_variants_learn_a_task_that_needs_memory(name, settings):
    settings = small(
        name, delay=1, **{"frame_stack": None if "network" in settings else 2} | settings
    )
    with Run(CUE, **settings) as run:
        assert run.train(60_000, until=0.9) >= 0.9


def test_q_learning_takes_only_legal_actions():
    kwargs = {"action": "discrete"}
    with Run("tests.sample_tasks:Masked", **small("dqn", env_kwargs=kwargs)) as run:
        assert run.train(60_000, until=1) == 1


def test_policy_and_value_can_each_have_an_optimizer_a_schedule_and_a_number_of_updates():
    own = {"value_optimizer": "adamw", "value_learning_rate_schedule": "0", "value_updates": 3}
    run = Run(CUE, **small("pg", advantage="gae", minibatch_size=None, policy_updates=2, **own))
    before, metrics = run.state.variables, run.iterate()
    after = run.state.variables
    assert after["adam/decays"][0] == pytest.approx(0.9**2)
    assert after["value_adamw/decays"][0] == pytest.approx(0.9**3)
    assert (after["value/0/kernel"] == before["value/0/kernel"]).all()
    assert (after["policy/0/kernel"] != before["policy/0/kernel"]).any()
    assert metrics["value_learning_rate"] == 0 < metrics["learning_rate"]


@pytest.mark.slow
def test_the_actor_of_td3_waits_for_two_critic_steps():
    with Run(CUE, **small("td3", initial_collect_steps=0, samples_per_insert=1)) as run:
        run.iterate()
    decays = [run.state.variables[f"{prefix}adam/decays"][0] for prefix in ("critic_", "")]
    assert decays == pytest.approx([0.9**4, 0.9**2])


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes",
    [
        {
            "num_envs": 1,
            "collect_sequence_length": 1,
            "minibatch_size": 64,
            "samples_per_insert": 16,
        },
        {
            "num_envs": 3,
            "collect_sequence_length": 40,
            "minibatch_size": 100,
            "samples_per_insert": 7.5,
        },
    ],
)
def test_the_ratio_of_samples_to_inserts_holds_for_any_sizes(sizes):
    with Run(CUE, **small("apex_dqn", initial_collect_steps=0, n_step=40, **sizes)) as run:
        run.train(40 * run.config.batch_size)
    samples = run.state.train_steps * sizes["minibatch_size"]
    assert samples == run.state.env_steps * sizes["samples_per_insert"]


class NoMean(DQN):
    def loss(self, batch, scheduled):
        return batch.reward, {}


class Unlisted(DQN):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.scale = tf.Variable(1.0, name="scale")

    def loss(self, batch, scheduled):
        return self.scale * super().loss(batch, scheduled)[0], {}


@pytest.mark.parametrize(("name", "words"), [("NoMean", "scalar mean"), ("Unlisted", "'scale'")])
def test_mistakes_in_an_algorithm_that_would_train_wrongly_are_refused(name, words):
    settings = {"algorithm": f"{__name__}:{name}", "based_on": "dqn", "initial_collect_steps": 0}
    with Run(CUE, **settings) as run, pytest.raises(FatalError, match=words):
        run.iterate()


def test_each_shard_of_apex_explores_by_its_own_amount():
    for name, field in [("apex_dqn", "random"), ("apex_ddpg", "noise")]:
        with Run(CUE, **small(name, num_envs=6, envs_per_shard=2)) as run:
            amounts = [getattr(run.algorithm.exploration(10**6, i), field) for i in range(3)]
        assert amounts == pytest.approx([0.4, 0.016191, 0.000655], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_actions_are_uniform_at_first_and_then_noisy(noise, correlation):
    settings = small(
        "ddpg", delay=10**6, exploration_noise=noise, noise_schedule="linear(0.2, 0, 8000)"
    )
    sizes = {"collect_sequence_length": 500, "samples_per_insert": 1}
    with Run(CUE, **settings | sizes, learning_rate_schedule="0") as run:
        assert run.collect().action.std() == pytest.approx(4 / np.sqrt(12), rel=0.05)
        run.iterate()
        offsets = (run.collect().action - 12) / 2
    assert offsets.std() == pytest.approx(0.1, rel=0.15)
    measured = np.corrcoef(offsets[1:].ravel(), offsets[:-1].ravel())[0, 1]
    assert measured == pytest.approx(correlation, abs=0.06)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"algorithm": "dqn", "num_epochs": 2}, "--num_epochs does not apply to --algorithm=dqn"),
        ({"algorithm": "dqn", "actor_fc_layers": [8]}, "--actor_fc_layers does not apply"),
        ({"algorithm": "apex_dqn", "epsilon_schedule": "1"}, "It is for dqn, c51, qrdqn"),
        ({"algorithm": "dqn", "network": "lstm"}, "--network=lstm does not apply"),
        ({"algorithm": "sac"}, "sac needs Box actions with finite bounds, not Discrete"),
        ({"algorithm": "td3", "env_kwargs": {"action": "unbounded"}}, "finite bounds"),
        ({"algorithm": "c51", "env_kwargs": {"action": "box"}}, "c51 needs one Discrete action"),
        ({"algorithm": "trpo"}, "must be one of ppo, "),
        ({"algorithm": "tests.sample_tasks:Cue"}, "must be a subclass"),
        (
            {"algorithm": SARSA, "algorithm_kwargs": {"heat": 1}},
            "unexpected keyword argument 'heat'",
        ),
        ({"algorithm": "distrl.algorithms.dqn:DQN"}, "needs --based_on=dqn or"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(settings, words):
    with pytest.raises(FatalError, match=words):
        Run(CUE, **settings)


def test_the_user_s_own_algorithm_plugs_in(distrl):
    own = (f"--algorithm={SARSA}", '--algorithm_kwargs={"temperature": 0.05}', "--based_on=dqn")
    distrl.train(*own, f"--env_name={CUE}", "--num_iterations=20")
    assert distrl.result["eval_return"] == 1
