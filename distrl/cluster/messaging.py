"""Sends and receives the messages of `protocol` through Reverb tables."""

from collections.abc import Callable
from typing import Any

from distrl.cluster import protocol
from distrl.replay.connection import Connection
from distrl.replay.link import Subscription


def send(connection: Connection, table: str, message: Any, payload: bytes = b"") -> None:
    """Writes a message to `table` without waiting. It is lost if the server is unreachable.

    `message` is one of the `protocol` classes, and `payload` holds any packed arrays that go with
    it.
    """
    kind = type(message).__name__
    # Messages for workers have a stream of their own, so that weights never hold up a heartbeat.
    stream = "to_workers" if isinstance(message, protocol.WorkerMessage) else "notices"
    columns = {"header": protocol.encode(message), kind: payload}
    connection.write(stream, columns, {table: ("header", kind)})


def listen(
    connection: Connection,
    table: str,
    handle: Callable[[Any, bytes], None],
    pause_secs: Callable[[], float] | None = None,
) -> None:
    """Calls `handle`, in another thread, with each message in `table` and its payload.

    For a table that keeps its item after a read, `pause_secs` returns the time between reads.
    """

    def decode(header: bytes, payload: bytes) -> None:
        handle(protocol.decode(header), payload)

    connection.subscribe(Subscription(table, decode, pause_secs))
