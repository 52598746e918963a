"""A single gRPC connection to a Reverb server. Every call has a deadline."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import grpc
import grpc.experimental

from distrl.replay import items, messages
from distrl.replay.items import Column, Items
from distrl.replay.security import cluster_key
from distrl.system import threads

logger = logging.getLogger(__name__)

_INFO_SECS = 2.0
# The deadline of a stream is long enough for the largest item on a slow network. `Connection`
# notices a silent server far sooner.
_STREAM_SECS = 900.0
_RENEW_SECS = 60.0  # An insert stream is ended and replaced at this age.
# The server removes items as it sends them, so this many can be lost when a reader vanishes.
_ITEMS_PER_CALL = 16
_ITEM_WAIT_SECS = 10.0  # The server ends a sample stream after this long with nothing to send.
_MERGE_BYTES = 2**20  # Queued writes are merged into one request until it exceeds this size.
_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # gRPC would send even loopback traffic to a proxy.
    ("grpc.enable_retries", 0),  # To retry, gRPC would keep copies of what has been sent.
    ("grpc.use_local_subchannel_pool", 1),  # A new link must not inherit a failed one's backoff.
    (grpc.experimental.ChannelOptions.SingleThreadedUnaryStream, 1),  # Saves a thread handover.
]

type _Write = tuple[Mapping[str, Column], Items]


class Subscription(NamedTuple):
    """A standing request to have `handle` called, in a background thread, with each item."""

    table: str
    handle: Callable[..., None]  # Takes the item's columns as positional arguments.
    # For a table that keeps its items, this returns the seconds to wait between reads.
    pause_secs: Callable[[], float] | None = None


class Link:
    """Reads and writes items in background threads, and never reconnects.

    If the server goes silent or `broken` becomes True, close the link and open another.
    """

    def __init__(self, address: str, key_path: str | None) -> None:
        """Connects to `address`, over TLS with the cluster key file `key_path` unless it is None.

        Raises `TimeoutError` if no server answers.
        """
        self._address, self._channel = address, _open_channel(address, key_path)
        self._info = self._channel.unary_unary(
            f"{messages.SERVICE}/ServerInfo", response_deserializer=messages.ServerInfo.FromString
        )
        try:
            self.table_sizes()
        except TimeoutError:
            self._channel.close()
            raise
        self.items_read = 0
        self.broken = False
        self._lock = threading.Lock()
        self._writers: dict[str, _Writer] = {}
        self._readers: dict[str, _Reader] = {}

    def table_sizes(self) -> dict[str, int]:
        """Returns the number of items in each table. Raises `TimeoutError` without an answer."""
        try:
            info = self._info(b"", timeout=_INFO_SECS)
        except (grpc.RpcError, ValueError):  # gRPC raises ValueError on a closed channel.
            raise TimeoutError("it does not answer") from None
        return {table.name: table.size for table in info.tables}

    def write(self, stream: str, columns: Mapping[str, Column], items: Items) -> None:
        """Queues one Reverb item for each table in `items`, which names that table's `columns`.

        Writes with the same `stream` name arrive in order, and a column that several items share is
        sent once. The caller must not change the arrays afterwards.
        """
        with self._lock:
            if self.broken:
                return
            if stream not in self._writers:
                self._writers[stream] = _Writer(self._channel)
                self._run(f"writing {stream}", self._writers[stream].run)
            self._writers[stream].write((columns, items))

    def flush(self, timeout_secs: float) -> None:
        """Waits up to `timeout_secs` for the server to confirm everything written so far."""
        deadline = time.monotonic() + timeout_secs
        with self._lock:
            flushes = [writer.flush() for writer in self._writers.values()]
        for flushed in flushes:
            flushed.wait(deadline - time.monotonic())

    def read(self, subscription: Subscription) -> None:
        """Starts a thread that passes each item of the subscription's table to its handler."""
        reader = self._readers[subscription.table] = _Reader(self._channel, subscription)

        def run() -> None:
            for columns in reader.items():
                self.items_read += 1
                subscription.handle(*columns)

        self._run(f"reading {subscription.table}", run)

    def stop_reading(self, table: str) -> None:
        """Stops the thread that reads `table`, if there is one."""
        if reader := self._readers.pop(table, None):
            reader.stop()

    def close(self) -> None:
        """Stops all readers and writers, and closes the channel. Unsent writes may be lost."""
        with self._lock:
            self.broken = True
            for writer in self._writers.values():
                writer.stop()
        for table in list(self._readers):
            self.stop_reading(table)
        self._channel.close()

    def _run(self, doing: str, work: Callable[[], None]) -> None:
        """Runs `work` in a background thread. A failed gRPC call marks the link as broken.

        `doing` describes the work in the log, such as "reading reports".
        """

        def run() -> None:
            try:
                work()
            except grpc.RpcError as error:
                logger.debug("The link to %s failed while %s: %s", self._address, doing, error)
                self.broken = True
            except ValueError:
                if not self.broken:  # Otherwise it is gRPC's error for a closed channel.
                    raise

        threads.start(run)


def _open_channel(address: str, key_path: str | None) -> grpc.Channel:
    if key_path is None:
        return grpc.insecure_channel(address, _CHANNEL_OPTIONS)
    pem = cluster_key.read(key_path)
    # The key names a cluster, not a host.
    names = [
        ("grpc.ssl_target_name_override", cluster_key.NAME),
        ("grpc.default_authority", "distrl"),
    ]
    credentials = grpc.ssl_channel_credentials(pem, private_key=pem, certificate_chain=pem)
    return grpc.secure_channel(address, credentials, [*_CHANNEL_OPTIONS, *names])


class _Writer:
    """Sends writes in order, on one insert stream after another.

    The server confirms each item. The confirmations are read only after a stream has ended, which
    saves waking a thread for each item.
    """

    def __init__(self, channel: grpc.Channel) -> None:
        self._insert = channel.stream_stream(f"{messages.SERVICE}/InsertStream")
        # An event ends the current stream, and is set once the server has answered all of it.
        self._queue: queue.SimpleQueue[_Write | threading.Event] = queue.SimpleQueue()
        self._stopped = False

    def write(self, write: _Write) -> None:
        self._queue.put(write)

    def flush(self) -> threading.Event:
        self._queue.put(flushed := threading.Event())
        return flushed

    def stop(self) -> None:
        self._stopped = True
        self.flush()

    def run(self) -> None:
        while not self._stopped:
            ended: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
            call = self._insert(self._requests(ended), timeout=_STREAM_SECS)
            is_open = call.add_callback(lambda ended=ended: ended.put(None))
            flushed = ended.get() if is_open else None
            for _ in call:
                pass
            if flushed:
                flushed.set()

    def _requests(self, ended: queue.SimpleQueue[threading.Event | None]) -> Iterator[bytes]:
        encoder, renew_at = items.Encoder(), time.monotonic() + _RENEW_SECS
        end: threading.Event | None = None
        while end is None and (secs_left := renew_at - time.monotonic()) > 0:
            writes, size = [], 0
            with contextlib.suppress(queue.Empty):
                entry = self._queue.get(timeout=secs_left)
                while not isinstance(entry, threading.Event):
                    writes.append(entry)
                    if (size := size + _bytes_in(entry[0])) > _MERGE_BYTES:
                        break
                    entry = self._queue.get_nowait()
                else:
                    end = entry
            if writes:
                yield encoder.request(writes)
        ended.put(end)


def _bytes_in(columns: Mapping[str, Column]) -> int:
    return sum(len(each) if isinstance(each, bytes) else each.nbytes for each in columns.values())


class _Reader:
    """Reads a Reverb table's items through a series of short gRPC streaming calls."""

    def __init__(self, channel: grpc.Channel, subscription: Subscription) -> None:
        self._sample = channel.unary_stream(
            f"{messages.SERVICE}/SampleStream",
            response_deserializer=messages.SampleResponse.FromString,
        )
        self._pause_secs = subscription.pause_secs
        self._request = messages.SampleRequest(
            table=subscription.table,
            count=1 if subscription.pause_secs else _ITEMS_PER_CALL,
            wait={"milliseconds": int(1000 * _ITEM_WAIT_SECS)},
        ).SerializeToString()
        self._lock = threading.Lock()
        self._call: Any = None
        self._stopped = False

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._call:
                self._call.cancel()

    def items(self) -> Iterator[list[Column]]:
        while True:
            with self._lock:
                if self._stopped:
                    return
                self._call = self._sample(self._request, timeout=_STREAM_SECS)
            try:
                yield from items.decode(self._call)
            except grpc.RpcError as error:
                if not self._stopped and error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise
            if self._pause_secs:
                time.sleep(self._pause_secs())
