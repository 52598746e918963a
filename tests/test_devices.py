import contextlib
import types
import unittest.mock

import pytest
import tensorflow as tf

from distrl.algorithms import resolve
from distrl.cluster.learner_group import LearnerGroup
from distrl.errors import FatalError
from distrl.launch import devices
from distrl.launch.devices import open_devices
from distrl.replay.security import ports


@pytest.fixture
def calls(monkeypatch):
    """Replaces all that would reach a TPU, and lists the calls made to it."""
    made = []

    def fake(owner, name, result=None):
        def call(*args, **kwargs):
            made.append((name, *args, *kwargs.values()))
            return result

        monkeypatch.setattr(owner, name, call)

    fake(tf.distribute.cluster_resolver, "TPUClusterResolver", "resolver")
    fake(tf.config, "experimental_connect_to_cluster")
    fake(tf.tpu.experimental, "initialize_tpu_system")
    fake(tf.distribute, "TPUStrategy", types.SimpleNamespace(num_replicas_in_sync=8))
    return made


@pytest.mark.parametrize(
    ("settings", "name"), [({"tpu": "my-tpu"}, "my-tpu"), ({"strategy": "tpu"}, "local")]
)
def test_a_tpu_is_resolved_connected_and_initialized_before_its_strategy(calls, settings, name):
    assert (
        open_devices(contextlib.ExitStack(), resolve.from_dict(settings)).description
        == "8 TPU cores"
    )
    assert calls == [
        ("TPUClusterResolver", name),
        ("experimental_connect_to_cluster", "resolver"),
        ("initialize_tpu_system", "resolver"),
        ("TPUStrategy", "resolver"),
    ]


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"num_replicas": 16}, "there are 8 TPU cores"), ({"minibatch_size": 4}, "over 8 replicas")],
)
def test_the_cores_must_fit_the_settings(calls, settings, words):
    with pytest.raises(FatalError, match=words):
        open_devices(contextlib.ExitStack(), resolve.from_dict({"tpu": "local"} | settings))


def test_a_missing_tpu_is_an_error(calls, monkeypatch):
    def initialize(resolver):
        raise tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.")

    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", initialize)
    with pytest.raises(FatalError, match="No TPU is available as --tpu=local: TPUs not found"):
        open_devices(contextlib.ExitStack(), resolve.from_dict({"tpu": "local"}))


@pytest.mark.parametrize(("visible", "words"), [("0", "CUDA error 803"), ("", "None")])
def test_a_gpu_that_is_present_but_unused_is_explained(monkeypatch, visible, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(devices, "_NVIDIA_DEVICES", "/dev/null")
    driver = types.SimpleNamespace(cuInit=lambda _: 803)
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda _: driver)
    assert words in str(devices.why_no_gpu())


def test_products_keep_float32_s_precision_on_any_device():
    open_devices(contextlib.ExitStack(), resolve.from_dict({}))
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


def test_learners_on_gpus_are_kept_from_choosing_kernels_of_their_own(monkeypatch):
    monkeypatch.setattr(devices.os, "environ", {})
    monkeypatch.setattr(devices, "context", unittest.mock.Mock())
    monkeypatch.setattr(devices, "collective_all_reduce_strategy", unittest.mock.Mock())
    monkeypatch.setattr(devices.private_port, "replaced_by", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", lambda *_: None)
    with contextlib.ExitStack() as stack:
        devices._across_processes(stack, LearnerGroup(0, [ports.pick_free()], []), on_gpu=True)
    assert "--xla_gpu_autotune_level=0" in devices.os.environ["XLA_FLAGS"]


def test_a_run_on_a_gpu_is_not_called_repeatable(distrl):
    (distrl.folder / "pretend.py").write_text(
        "from distrl.bin import main\n"
        "from distrl.launch import devices\n"
        "devices.open_devices = lambda *_: devices.Devices(None, 'GPU', 'GPU')\n"
        "main.main()\n"
    )
    flags = ("--env_name=CartPole-v1", "--num_iterations=1", "--num_actors=1", "--eval_interval=0")
    distrl.train(*distrl.SMALL, *flags, module="pretend")
    assert (distrl.result["learner_device"], distrl.result["exactly_repeatable"]) == ("GPU", False)
