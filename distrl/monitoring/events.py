"""Writes TensorBoard event files on the host, with the run's clock as the step."""

import io
import time
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from distrl.storage.files import Folder

_BUCKETS = 30


class EventFile:
    """A new event file in a subfolder of the run folder. Events are buffered until `flush`."""

    def __init__(self, folder: Folder, subfolder: str, first_step: int) -> None:
        """Creates the file, and tells TensorBoard to drop earlier events from `first_step` on.

        A resumed run repeats those steps.
        """
        self._folder = folder
        self._name = f"{subfolder}/events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._pending = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        start = SessionLog(status=SessionLog.START)
        self._pending.append(Event(wall_time=time.time(), step=first_step, session_log=start))
        self.flush()

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        """Buffers `values` by tag: numbers as scalars and arrays as histograms. None is skipped."""
        summary = Summary(value=[_value(tag, v) for tag, v in values.items() if v is not None])
        self._pending.append(Event(wall_time=time.time(), step=step, summary=summary))

    def flush(self) -> None:
        """Appends the buffered events to the file."""
        if self._pending:
            data = io.BytesIO()
            writer = RecordWriter(data)
            for event in self._pending:
                writer.write(event.SerializeToString())
            self._pending.clear()
            self._folder.append(self._name, data.getvalue())


def _value(tag: str, value: Any) -> Summary.Value:
    if np.ndim(value) == 0:
        return Summary.Value(tag=tag, simple_value=value)
    values = np.ravel(value).astype(float)
    counts, edges = np.histogram(values, _BUCKETS)
    histogram = HistogramProto(
        min=values.min(),
        max=values.max(),
        num=values.size,
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=edges[1:],
        bucket=counts,
    )
    return Summary.Value(tag=tag, histo=histogram)
