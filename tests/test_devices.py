import contextlib
import types

import pytest
import tensorflow as tf

from distrl.core.config import Config
from distrl.core.errors import FatalError
from distrl.launch import devices
from distrl.launch.devices import open_devices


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
        open_devices(contextlib.ExitStack(), Config.from_dict(settings)).description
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
        open_devices(contextlib.ExitStack(), Config.from_dict({"tpu": "local"} | settings))


def test_a_missing_tpu_is_an_error(calls, monkeypatch):
    def initialize(resolver):
        raise tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.")

    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", initialize)
    with pytest.raises(FatalError, match="No TPU is available as --tpu=local: TPUs not found"):
        open_devices(contextlib.ExitStack(), Config.from_dict({"tpu": "local"}))


@pytest.mark.parametrize(("visible", "words"), [("0", "CUDA error 803"), ("", "None")])
def test_a_gpu_that_is_present_but_unused_is_explained(monkeypatch, visible, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(devices, "_NVIDIA_DEVICES", "/dev/null")
    driver = types.SimpleNamespace(cuInit=lambda _: 803)
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda _: driver)
    assert words in str(devices.why_no_gpu())


def test_products_keep_float32_s_precision_on_any_device():
    open_devices(contextlib.ExitStack(), Config())
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
