"""One attempt at talking to a Reverb server: writers, and readers that can be stopped."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import reverb
import tensorflow as tf
from tensorflow.python.eager import cancellation, context, execute

from distrl.core import threads
from distrl.core.inline import host
from distrl.core.tensors import to_array

logger = logging.getLogger(__name__)

Column = np.ndarray | bytes


class Subscription(NamedTuple):
    """A standing request to have `handle` called, in a background thread, with each item."""

    table: str
    columns: tuple[Column, ...]  # Examples, which give each column's shape and type.
    handle: Callable[..., None]  # Takes the columns.
    # For a table that keeps its items: how long to wait between reads.
    pause_secs: Callable[[], float] | None = None


class Link:
    """Nothing here waits for the server. When it goes quiet, close the link and open another."""

    def __init__(self, address: str) -> None:
        """Raises `TimeoutError` if no server answers."""
        self._address = address
        self._client: reverb.Client | None = reverb.Client(address)
        try:
            self.table_sizes()
        except TimeoutError:
            self._client = None
            raise
        self.items_read = 0
        self.broken = False
        self._lock = threading.Lock()
        self._writers: dict[str, _Writer] = {}
        self._readers: dict[str, _Reader] = {}

    def table_sizes(self) -> dict[str, int]:
        try:
            info = self._client.server_info(timeout=2) if self._client else {}
        except (reverb.errors.DeadlineExceededError, RuntimeError):
            raise TimeoutError("it does not answer") from None
        return {name: table.current_size for name, table in info.items()}

    def write(self, stream: str, columns: Mapping[str, Column], items: Mapping[str, Any]) -> None:
        """Queues an item for each table in `items`, made of the columns named there.

        Items of one stream arrive in order, and send the columns they share once.
        """
        with self._lock:
            if self._client is None:
                return
            try:
                if stream not in self._writers:
                    self._writers[stream] = _Writer(self._client)
                self._writers[stream].write(columns, items)
            except RuntimeError as error:
                self._fail(f"writing to {', '.join(items)}", error)

    def flush(self, timeout_secs: float) -> None:
        with self._lock:
            try:
                for writer in self._writers.values():
                    writer.flush(timeout_secs)
            except (reverb.errors.DeadlineExceededError, RuntimeError) as error:
                self._fail("flushing", error)

    def read(self, subscription: Subscription) -> None:
        reader = self._readers[subscription.table] = _Reader()

        def run() -> None:
            try:
                for columns in reader.items(self._address, subscription):
                    self.items_read += 1
                    subscription.handle(*columns)
            except tf.errors.OpError as error:
                if not reader.stopped:
                    self._fail(f"reading {subscription.table}", error)

        reader.thread = threads.start(run)

    def stop_reading(self, table: str) -> None:
        if reader := self._readers.pop(table, None):
            reader.stop()

    def close(self) -> None:
        """Drops every client, so that the next link does not inherit gRPC's reconnect delay."""
        with self._lock:
            self._client = None
            self._writers.clear()
        readers, self._readers = list(self._readers.values()), {}
        for reader in readers:
            reader.stop()
        deadline = time.monotonic() + 0.5
        for reader in readers:
            reader.thread.join(max(0, deadline - time.monotonic()))

    def _fail(self, doing: str, error: Exception) -> None:
        logger.debug("The link to %s failed while %s: %s", self._address, doing, error)
        self.broken = True


class _Writer:
    def __init__(self, client: reverb.Client) -> None:
        # Each column's whole block is one Reverb step: appending step by step costs far more.
        self._writer = client.trajectory_writer(num_keep_alive_refs=1, validate_items=False)
        self._references: dict[str, reverb.TrajectoryColumn] = {}
        self._sent: dict[str, Column] = {}

    def write(self, columns: Mapping[str, Column], items: Mapping[str, Any]) -> None:
        # The server still has each column's last value, so the same bytes need not travel again.
        new = {
            name: np.array(value, object) if isinstance(value, bytes) else value
            for name, value in columns.items()
            if value is not self._sent.get(name)
        }
        if new:
            self._writer.append(new)
            history = self._writer.history
            self._references |= {name: history[name][-1] for name in new}
            self._sent |= {name: v for name, v in columns.items() if isinstance(v, bytes)}
        for table, names in items.items():
            self._writer.create_item(table, 1.0, [self._references[name] for name in names])

    def flush(self, timeout_secs: float) -> None:
        self._writer.flush(timeout_ms=int(timeout_secs * 1000))


class _Reader:
    """Iterates over a table as tf.data. A plain read would wait for a dead server forever."""

    thread: threading.Thread

    def __init__(self) -> None:
        self._cancellation = cancellation.CancellationManager()
        self.stopped = False

    def stop(self) -> None:
        self.stopped = True
        threads.start(self._cancellation.start_cancel)  # It blocks while the read unwinds.

    def items(self, address: str, subscription: Subscription) -> Any:
        specs = [_spec_of(column) for column in subscription.columns]
        with tf.device(host()):  # Reverb's operations exist nowhere else.
            dataset = reverb.TrajectoryDataset(
                address,
                subscription.table,
                dtypes=tuple(spec.dtype for spec in specs),
                shapes=tuple(spec.shape for spec in specs),
                max_in_flight_samples_per_worker=1 if subscription.pause_secs else 16,
            )
            options = tf.data.Options()
            options.autotune.enabled = False
            options.experimental_optimization.apply_default_optimizations = False
            iterator = iter(dataset.with_options(options))
            while not self.stopped:
                yield [to_array(tensor) for tensor in self._next(iterator)][-len(specs) :]
                if subscription.pause_secs:
                    time.sleep(subscription.pause_secs())

    def _next(self, iterator: Any) -> list[tf.Tensor]:
        """`next(iterator)`, flattened, under this reader's cancellation."""
        types, shapes = iterator._flat_output_types, iterator._flat_output_shapes
        attributes = ("output_types", [each.as_datatype_enum for each in types])
        return execute.execute_with_cancellation(
            b"IteratorGetNext",
            len(types),
            [iterator._iterator_resource],
            (*attributes, "output_shapes", shapes),
            context.context(),
            self._cancellation,
        )


def _spec_of(column: Column) -> tf.TensorSpec:
    if isinstance(column, bytes):
        return tf.TensorSpec([], tf.string)
    return tf.TensorSpec(column.shape, column.dtype)
