"""Using a trained policy: `distrl.load_policy`, and conversions for other runtimes."""

import pathlib
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import distrl as api
from distrl.acting.rollout import Rollout
from distrl.core.policy import Exploration
from distrl.export import saved
from distrl.export.exporter import Exporter
from distrl.export.formats import FORMATS
from distrl.export.portable import Portable
from distrl.export.saved import LoadedPolicy
from distrl.ops.moments import Moments
from distrl.storage.destination import Destination
from distrl.storage.files import LocalFolder
from tests import sample_tasks
from tests.commands import REPOSITORY
from tests.in_process import Run
from tests.stock import play_export
from tests.stock_loader import play_on_tensorflow_2_15

RELEASED = pathlib.Path(__file__).parent / "data/format_1"
CUE, STEPS = "tests.sample_tasks:Cue", 8
SMALL = {"num_envs": 2, "collect_sequence_length": 8, "minibatch_size": None, "memory_size": 8}
FEEDBACK = {"use_previous_action": True, "use_previous_reward": True}
NESTED = {"env_kwargs": {"observation": "nested", "action": "nested", "delay": 2}, **FEEDBACK}
MODELS = {
    "plain": ("Pendulum-v1", {}),
    "cnn_lstm": (CUE, {"network": "lstm", "frame_stack": 2, **NESTED}),
    "keras_transformer": (
        CUE,
        {"network": "transformer", "torso": "tests.sample_tasks:torso", **NESTED},
    ),
    "awkward": ("tests.test_policies:Awkward", {}),
}


class Awkward(gymnasium.Env):
    """Keys that are no identifiers, a mask, and types that small runtimes lack."""

    observation_space = spaces.Dict(
        {
            "Left arm": spaces.Box(-9, 9, (2,), np.int16),
            "left-arm": spaces.Box(-1, 1, (), np.float64),
            "action_mask": spaces.MultiBinary(5),
        }
    )
    action_space = spaces.Tuple(
        [spaces.MultiDiscrete([2, 3]), spaces.Box(-0.1, 0.1, (2,), np.float64)]
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample() | {"action_mask": np.int8([1, 0, 0, 1, 1])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


ACTIONS = {"plain": spaces.Box(-2, 2, (1,)), "awkward": Awkward.action_space}


class Exported:
    def __init__(self, name, path):
        env_name, settings = MODELS[name]
        self.run = run = Run(env_name, **SMALL | settings)
        run.algorithm.policy.encoder.assign(_moments(run))
        for variable in run.algorithm.objectives[0].optimizer.targets:
            variable.assign_add(run.rng.normal(0, 0.2, variable.shape))
        self.path, self.spaces = path / "policy", run.task.spaces
        exporter = Exporter(run.policy, self.spaces, None)
        exporter.export(LocalFolder(str(path)), "policy", 3, 5, 0.0)
        run.episodes.start(run.rng)
        self.batch = Rollout(run.policy, self.spaces, STEPS, 2, greedy=True)(run.episodes, run.rng)

    def steps(self, rows):
        """What the actor saw and did: observation, action, reward, and whether that was the end."""
        batch = self.batch
        for t in range(STEPS):
            observation = self.spaces.observation.unflatten(x[t, rows] for x in batch.observation)
            action = [part[rows] for part in self.spaces.action.for_env(batch.action[t])]
            yield observation, action, batch.reward[t, rows], batch.terminated[t, rows]

    def plain_steps(self):
        """What one environment showed, as `play_export` takes it."""
        steps, first, last_reward = [], True, 0.0
        for observation, _, reward, ended in self.steps(0):
            leaves = [part.tolist() for part in self.spaces.observation.flatten(observation)]
            steps.append({"first": first, "reward": last_reward, "observation": leaves})
            first, last_reward = bool(ended), float(reward)
        return steps


def _moments(run):
    batch = run.collect()
    parts = [batch.observation[index] for index in run.policy.normalized]
    return Moments.of_joined(parts, batch.reward.size)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return {name: Exported(name, tmp_path_factory.mktemp(name)) for name in MODELS}


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("rows", [0, slice(None)], ids=["single", "batch"])
def test_a_loaded_policy_acts_on_plain_numbers_as_the_actor_did(exports, name, rows):
    exported, reward = exports[name], None
    policy = api.load_policy(exported.path)
    for observation, expected, next_reward, ended in exported.steps(rows):
        action = policy(tf.nest.map_structure(lambda x: x.tolist(), observation), reward)
        assert_same(exported.spaces.action.flatten(action), expected)
        if rows == 0:
            assert ACTIONS.get(name, sample_tasks.ACTIONS["nested"][0]).contains(action)
        reward = next_reward
        policy.reset(ended)


def test_what_does_not_fit_is_refused_and_changes_nothing(exports):
    exported = exports["cnn_lstm"]
    policy = api.load_policy(exported.path)
    (start, _, reward, _), (good, expected, *_), *_ = exported.steps(0)
    policy(start)
    for arguments, words in [
        ((good,), "sees the last reward"),
        ((good, [1, 2]), "one number for each"),
        (((good, {}), 0), r"dict of \['picture', 'z'\]. Found: tuple of 2"),
        ((good | {"z": (0,)}, 0), "observation/z must be a tuple of 2"),
        ((good | {"picture": np.zeros(36)}, 0), r"picture has the shape \(36,\).*\(6, 6\)"),
        ((good | {"picture": np.full((6, 6), 0.5)}, 0), "holds 0.5, which is no uint8"),
        ((good | {"picture": "text"}, 0), "must be numbers"),
        ((good | {"z": (0, {"number": [np.nan]})}, 0), "z/1/number holds a NaN"),
        ((good | {"z": (2, good["z"][1])}, 0), "z/0 holds 2, which its space lacks"),
        ((next(exported.steps(slice(None)))[0], [0, 0]), "remembers a batch of 1"),
    ]:
        with pytest.raises(api.DistrlError, match=words):
            policy(*arguments)
    assert_same(exported.spaces.action.flatten(policy(good, reward)), expected)


def play_here(steps_by_path):
    return {path: play_export.play(path, steps) for path, steps in steps_by_path.items()}


@pytest.mark.slow
@pytest.mark.parametrize("play", [play_here, play_on_tensorflow_2_15])
def test_tf_agents_own_loader_plays_greedy_and_collect_exports(exports, play, tmp_path):
    steps = {str(each.path): each.plain_steps() for each in exports.values()}
    exploring = ("plain", "cnn_lstm")
    for name in exploring:
        exporter = Exporter(exports[name].run.policy, exports[name].spaces, Exploration())
        exporter.export(LocalFolder(str(tmp_path)), name, 0, 0, 0.0)
        steps[str(tmp_path / name)] = exports[name].plain_steps()[:1] * 20
    played = play(steps)

    for exported in exports.values():
        found, leaves = played[str(exported.path)], exported.spaces.action.leaves
        for action, (_, expected, *_) in zip(found["actions"], exported.steps(0), strict=True):
            assert_same(action, expected)
        assert found["bounds"] == [[leaf.low.tolist(), leaf.high.tolist()] for leaf in leaves]
        assert (found["train_step"], found["env_steps"]) == (3, 5)
    for name in exploring:
        found = played[str(tmp_path / name)]
        assert len(set(map(str, found["actions"]))) > 2
        for action in found["actions"]:
            for part, (low, high) in zip(action, found["bounds"], strict=True):
                assert np.array_equal(np.clip(part, low, high), part)


def test_an_export_has_the_specs_and_signatures_that_policy_saver_wrote(tmp_path):
    run = Run("InvertedPendulum-v5", actor_fc_layers=[4], observation_cutoff=3)
    exporter = Exporter(run.policy, run.task.spaces, None)
    exporter.export(LocalFolder(str(tmp_path)), "policy", 0, 0, 0.0)
    paths = (tmp_path / "policy", RELEASED.with_name("format_3") / "policies/greedy_policy")
    assert len({(path / "policy_specs.pbtxt").read_text() for path in paths}) == 1

    ours, theirs = (tf.saved_model.load(str(path)) for path in paths)
    assert ours.signatures.keys() == {*theirs.signatures, "serving_default"}
    for name, expected in theirs.signatures.items():
        found = ours.signatures[name]
        assert found.structured_input_signature == expected.structured_input_signature
        assert found.structured_outputs == expected.structured_outputs
    names = [[variable.name for variable in each.model_variables] for each in (ours, theirs)]
    assert names[0] == names[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_converted_model_acts_as_the_actor_did(exports, name, kind):
    exported, target = exports[name], FORMATS[kind]
    graph = Portable(LoadedPolicy(LocalFolder(str(exported.path)), ""), target.batch_size)
    run = target.open(target.write(graph))
    assert graph.check(run) < 1e-4

    rows, count = slice(target.batch_size), target.batch_size or 2
    inputs = {
        key: np.zeros([count, *spec.shape[1:]], spec.dtype.as_numpy_dtype)
        for key, spec in graph.inputs.items()
    }
    for observation, expected, reward, ended in exported.steps(rows):
        for key, part in zip(
            inputs, exported.spaces.observation.flatten(observation), strict=False
        ):
            inputs[key][:] = part
        outputs = run(inputs) | {"next_reward": reward}
        assert_same([outputs[key] for key in graph.outputs if key.startswith("action")], expected)
        for key in (key for key in inputs if f"next_{key}" in outputs):
            inputs[key][:] = outputs[f"next_{key}"]
            inputs[key][ended] = 0

    for key in graph.outputs:  # The check looks at every output.
        with pytest.raises(api.DistrlError, match=f"differs from the SavedModel: {key} is off"):
            graph.check(lambda inputs, key=key: run(inputs) | {key: run(inputs)[key] + 1})


@pytest.mark.parametrize(("kind", "module"), [("tflite", "ai_edge_litert"), ("onnx", "tf2onnx")])
def test_a_format_whose_extra_is_missing_is_refused(distrl, kind, module):
    (distrl.folder / "without.py").write_text(
        f"import sys\nsys.modules[{module!r}] = None\nfrom distrl.bin.main import main\nmain()"
    )
    flags = (f"--root_dir={RELEASED}", f"--format={kind}", f"--out=policy.{kind}")
    distrl.start("export", *flags, module="without").refused(f"needs the {kind} extra")


@pytest.mark.slow
def test_loading_needs_no_tf_agents_and_leaves_the_process_as_it_was():
    script = f"""
import os, sys, tensorflow as tf, distrl
before = dict(os.environ)
print(distrl.load_policy({str(RELEASED)!r})([0, 0.1, 0, 0]).shape)
assert "tf_agents" not in sys.modules and before == dict(os.environ)
tf.config.threading.set_inter_op_parallelism_threads(3)  # Refused once TensorFlow has started.
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY, capture_output=True)
    assert done.stdout == b"(1,)\n" and done.returncode == 0, done.stderr


def test_a_missing_damaged_or_later_export_is_refused(tmp_path, monkeypatch):
    shutil.copytree(RELEASED / "policies/greedy_policy", damaged := tmp_path / "damaged")
    (damaged / "saved_model.pb").write_bytes(b"text")
    for arguments, words in [
        ((tmp_path,), "no run or exported policy"),
        ((RELEASED, "best"), "no best policy"),
        ((RELEASED, "last"), "must be one of"),
        ((damaged, "best"), "is one export"),
        ((damaged,), "Cannot load"),
    ]:
        with pytest.raises(api.DistrlError, match=words):
            api.load_policy(*arguments)
    monkeypatch.setattr(saved, "FORMAT_VERSION", 0)
    with pytest.raises(api.DistrlError, match=r"format version 1.*Upgrade"):
        api.load_policy(RELEASED)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_command_writes_a_model_and_prints_its_signature(distrl, kind):
    shutil.copytree(RELEASED, distrl.root)
    said = distrl.start("export", f"--root_dir={distrl.root}", f"--format={kind}").wait()
    batch = FORMATS[kind].batch_size or "batch"
    assert f"input observation float32 [{batch}, 4]" in " ".join(said.stdout.split())
    assert not said.stderr
    file, observation = distrl.root / f"policies/greedy_policy.{kind}", np.float32([[0, 0.1, 0, 0]])
    action = FORMATS[kind].open(file.read_bytes())({"observation": observation})["action"]
    assert_same(action, api.load_policy(RELEASED)(observation))
    Destination(str(file), kind, "--out")  # Its own kind may be replaced.


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("notes.onnx", "exists, and is not"),
        ("notes.txt", "must end in .onnx"),
        ("notes.onnx/model.onnx", "Not a directory"),
    ],
)
def test_other_files_are_not_overwritten(tmp_path, name, words):
    (tmp_path / "notes.onnx").write_text("mine")
    with pytest.raises(api.DistrlError, match=words):
        Destination(str(tmp_path / name), "onnx", "--out")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
