import dataclasses
import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from distrl.core import packing
from distrl.core.train_state import TrainState
from distrl.errors import DistrlError, FatalError
from distrl.ops.moments import Moments
from distrl.storage import checkpoints, lease, records
from distrl.storage.files import open_folder


@pytest.fixture(params=["", "file://"])
def folder(request, tmp_path):
    return open_folder(f"{request.param}{tmp_path}")


def progress(iteration):
    weights = {"policy/0/kernel": np.full((2, 3), iteration, np.float32)}
    return TrainState(
        variables=weights | {"scalar": np.float32(3)},
        policies={iteration - 1: weights, iteration: weights},
        shards=[{"physics": np.random.default_rng(0).normal(size=(2, 5))}, {}],
        observations=Moments.of(np.arange(6.0).reshape(3, 2)),
        recent_episodes=np.ones((3, 3)),
        recent_info={"is_success": np.ones(3)},
        fixed_settings={"seed": "1", "num_envs": "2"},
        platform="here",
        iteration=iteration,
        env_steps=10 * iteration,
        unrepeatable=("A reason.",),
    )


def assert_equal(loaded, expected):
    np.testing.assert_equal(dataclasses.asdict(loaded), dataclasses.asdict(expected))


def test_checkpoints_come_back_whole_and_only_distrl_s_own_are_pruned(folder):
    folder.write("checkpoints/distrl-000000000010.npz.mine", b"a user's copy")
    checkpoints.keep(folder, progress(1))
    for iteration in range(1, 6):
        checkpoints.save(folder, progress(iteration))
    assert_equal(checkpoints.load_newest(folder), progress(5))
    newest = [f"distrl-0000000000{n}0.npz" for n in (3, 4, 5)]
    assert folder.names_in("checkpoints") == ["distrl-000000000010.npz.mine", *newest, "kept"]
    assert folder.names_in("checkpoints/kept") == ["distrl-000000000010.npz"]


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_checkpoint_never_loads_as_something_else(tmp_path_factory, where, truncate):
    folder, name = open_folder(str(tmp_path_factory.mktemp("run"))), "distrl-000000000020.npz"
    checkpoints.save(folder, progress(1))
    checkpoints.save(folder, progress(2))
    data = bytearray(folder.read(f"checkpoints/{name}"))
    data[int(where * len(data))] ^= 0xFF
    folder.write(f"checkpoints/{name}", data[: int(where * len(data))] if truncate else data)
    loaded = checkpoints.load_newest(folder)
    assert_equal(loaded, progress(1 if truncate else loaded.iteration))


def test_a_run_whose_checkpoints_are_gone_is_not_started_over(folder):
    assert checkpoints.load_newest(folder) is None
    records.append_lines(folder, records.METRICS, [{"iteration": 1}])
    with pytest.raises(FatalError, match="no whole checkpoint"):
        checkpoints.load_newest(folder)


def test_a_later_format_is_refused(folder, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 99)
    checkpoints.save(folder, progress(1))
    monkeypatch.undo()
    with pytest.raises(FatalError, match="format version 99"):
        checkpoints.load_newest(folder)


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "policies/mine"])
def test_somebody_else_s_files_are_not_taken_for_a_run(folder, name):
    folder.write(name, b"{}")
    with pytest.raises(FatalError, match="Use another --root_dir"):
        records.load_run(folder)


def test_rewinding_drops_later_lines_and_one_cut_short(folder):
    text = b'\xef\xbb\xbf{"iteration": 1}\r\n\r\n{"iteration": 2}\n{"iteration": 3}\n{"itera'
    folder.write("lines", text)
    assert records.rewind_lines(folder, "lines", 2) == [{"iteration": 1}, {"iteration": 2}]
    assert folder.read("lines") == b'{"iteration": 1}\n{"iteration": 2}\n'


def test_a_lease_excludes_others_until_it_is_given_back(folder):
    with lease.Lease(folder, "address"), pytest.raises(FatalError, match="in use by the learner"):
        lease.require_free(folder)
    assert lease.holder(folder) is None


def test_a_lease_from_another_host_holds_while_renewed_and_then_expires(folder, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECS", 1.0)

    def renew(count):
        holder = {"token": "t", "host": "far", "pid": 1, "process_table": "far", "renewed": count}
        folder.write(lease.LEASE, json.dumps(holder).encode())

    renew(1)
    threading.Timer(0.2, renew, [2]).start()
    with pytest.raises(FatalError, match="process id 1 on far"):
        lease.require_free(folder)
    with lease.Lease(folder, "address") as held:
        held.verify()
        renew(3)  # As if this learner had been frozen and replaced.
        with pytest.raises(DistrlError, match="taken over"):
            held.verify()
    assert lease.holder(folder)["host"] == "far"


@given(arrays.arrays(st.sampled_from("?ilfd"), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_cross_the_wire_unchanged(array):
    received = packing.unpack(packing.pack({"view": array.T}))["view"]
    np.testing.assert_array_equal(received, array.T, strict=True)


def test_a_lease_that_a_successor_has_given_back_is_still_lost(folder):
    with lease.Lease(folder, "address") as held:
        folder.remove(lease.LEASE)
        with pytest.raises(DistrlError, match="taken over"):
            held.verify()


@pytest.mark.slow
@pytest.mark.parametrize("text", [b"{}", b'{"token": "t", "ho', b""])
def test_a_damaged_lease_is_free_only_once_it_has_stopped_changing(folder, monkeypatch, text):
    monkeypatch.setattr(lease, "EXPIRY_SECS", 0.6)
    folder.write(lease.LEASE, text)
    threading.Timer(0.1, folder.write, [lease.LEASE, text + b" "]).start()
    with pytest.raises(FatalError, match="in use by an unknown learner"):
        lease.require_free(folder)
    with lease.Lease(folder, "address"):
        assert len(folder.read(lease.LEASE)) == 1024


def test_an_outage_is_not_taken_for_an_empty_folder(tmp_path, monkeypatch):
    import tensorflow as tf

    def unavailable(path):
        raise tf.errors.UnavailableError(None, None, "the store is down")

    monkeypatch.setattr(tf.io.gfile, "isdir", lambda path: False)
    monkeypatch.setattr(tf.io.gfile, "exists", unavailable)
    with pytest.raises(DistrlError, match="the store is down"):
        open_folder(f"file://{tmp_path}").names_in("checkpoints")


def test_a_store_is_appended_to_less_often_as_its_files_grow(tmp_path):
    folder = open_folder(f"file://{tmp_path}")
    assert folder.may_append()
    folder.append("metrics.jsonl", bytes(10_000_000))
    assert not folder.may_append()
