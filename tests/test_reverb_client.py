"""distrl's client against the real Reverb server."""

import json
import queue
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis.extra import numpy as arrays

from distrl.cluster.replay_spec import all_tables
from distrl.config.cluster_config import ClusterConfig
from distrl.replay import items, link, server
from distrl.replay.connection import connect
from distrl.replay.link import Link, Subscription
from distrl.replay.security import ports
from distrl.replay.tables import TableSpec
from tests.commands import REPOSITORY, STOCK_PYTHON, wait_for

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


@pytest.fixture(scope="module")
def network():
    network = ClusterConfig(reverb_port=ports.pick_free())
    tables = tuple(
        TableSpec(name, 1000, blocks_when_full=True)
        for name in ("a", "b", "ordered", "stock", "reply")
    )
    with server.serve(all_tables(tables), network), connect(network) as connection:
        wait_for(connection.connected.is_set, "the server")
        connection.close()
        yield network


@pytest.fixture(scope="module")
def client(network):
    client = Link(network.address, None)
    yield client
    client.close()


def inbox(client, table):
    received = queue.SimpleQueue()
    client.read(Subscription(table, lambda *columns: received.put(columns)))
    return lambda: received.get(timeout=20)


@pytest.fixture(scope="module")
def tables(client):
    return inbox(client, "a"), inbox(client, "b")


@given(arrays.from_dtype(np.dtype("S9")), arrays.array_shapes(min_dims=0, min_side=0))
def test_any_columns_arrive_as_they_were_in_each_table(client, tables, text, shape):
    values = np.random.default_rng(len(text)).normal(size=shape) * 100
    columns = {"text": bytes(text)} | {x: np.asarray(np.abs(values)).astype(x).T for x in DTYPES}
    client.write("test", columns, {"a": list(columns), "b": ["f4", "text"]})
    for take, expected in zip(tables, [columns.values(), [columns["f4"], text]], strict=True):
        for received, sent in zip(take(), expected, strict=True):
            np.testing.assert_array_equal(received, sent, strict=isinstance(sent, np.ndarray))


def test_an_item_larger_than_a_response_arrives_whole(client, tables):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(256, size=6 * 2**20, dtype=np.uint8) for name in "xyz"}
    client.write("test", columns, {"a": ["z", "x", "y"]})
    assert all(map(np.array_equal, tables[0](), [columns[name] for name in "zxy"]))


def test_order_and_kept_columns_hold_across_renewed_streams(network, monkeypatch):
    monkeypatch.setattr(link, "_RENEW_SECS", 0.02)
    monkeypatch.setattr(link, "_ITEM_WAIT_SECS", 0.02)
    client, weights = Link(network.address, None), b"the same weights"
    take = inbox(client, "ordered")
    for number in range(200):
        client.write("test", {"n": np.array(number), "w": weights}, {"ordered": ["n", "w"]})
        time.sleep(0.05 if number % 50 == 0 else 0.001)
    assert [take() for _ in range(200)] == [(number, weights) for number in range(200)]
    assert not client.broken
    client.close()


def test_bytes_that_the_server_has_are_not_sent_again():
    encoder, write = items.Encoder(), ({"weights": bytes(10_000)}, {"a": ["weights"]})
    assert len(encoder.request([write])) > 10_000 > 100 > len(encoder.request([write]))


def test_types_have_tensorflow_s_numbers():
    assert {tf.as_dtype(np.dtype(x)).as_datatype_enum: np.dtype(x) for x in DTYPES} == items._DTYPES


@pytest.mark.skipif(not STOCK_PYTHON.exists(), reason="`make test` builds the stock environment.")
def test_reverb_s_own_client_reads_our_items_and_we_read_its(network, client):
    columns = {"key": b"text", "x": np.float32([[1.5, 0, 0]] * 2), "done": np.array([True, False])}
    client.write("test", columns, {"stock": list(columns)})
    script = REPOSITORY / "tests/stock/exchange_items.py"
    command = [STOCK_PYTHON, script, network.address, "stock", "reply"]
    text, *numbers = json.loads(subprocess.check_output(command, timeout=120))
    assert text[1:] == [[], "text"]
    assert numbers == [["float32", [2, 3], [[1.5, 0, 0]] * 2], ["bool", [2], [True, False]]]
    np.testing.assert_equal(inbox(client, "reply")(), tuple(columns.values()))


def test_no_call_hangs_on_a_frozen_server_which_is_then_replaced(monkeypatch, caplog):
    monkeypatch.setattr(server, "_HUNG_SECS", 3)
    network, others = ClusterConfig(reverb_port=ports.pick_free()), psutil.Process().children()
    with server.serve(all_tables(()), network), connect(network) as connection:
        wait_for(connection.table_sizes, "the server")
        (service,) = set(psutil.Process().children()) - set(others)
        service.send_signal(signal.SIGSTOP)
        connection.write("test", {"x": bytes(2**25)}, {"reports": ["x"]})
        connection.flush(timeout_secs=0.1)
        assert connection.table_sizes() == {}
        wait_for(connection.table_sizes, "another server")
        assert not service.is_running() and "replay service: hung" in caplog.text
    assert set(psutil.Process().children()) <= set(others)


def test_a_write_to_a_server_that_has_died_breaks_the_link():
    network = ClusterConfig(reverb_port=ports.pick_free())
    with server.serve(all_tables(()), network), connect(network) as connection:
        wait_for(connection.table_sizes, "the server")
        clients = [Link(network.address, None) for _ in range(10)]
    for client in clients:
        with pytest.raises(TimeoutError):
            client.table_sizes()
        client.write("test", {"x": b""}, {"reports": ["x"]})
        wait_for(lambda client=client: client.broken, "the write to fail", secs=20)
        client.close()
