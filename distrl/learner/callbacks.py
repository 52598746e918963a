"""Forwards events to the user's callbacks, which run in the process that called `distrl.train`."""

import logging
import threading
import uuid

from distrl.errors import FatalError
from distrl.storage import records
from distrl.storage.files import Folder
from distrl.storage.records import Record
from distrl.system.channel import Channel, Message

logger = logging.getLogger(__name__)

_STOP = "stop.json"  # Stores the event on which a callback last stopped the run.
_REMINDER_SECS = 60.0


class Callbacks:
    """Sends each iteration's and evaluation's metrics to the callbacks, and waits for the reply."""

    def __init__(self, channel: Channel | None, folder: Folder) -> None:
        """`channel` leads to the callbacks, or is None without any. `folder` is the run folder."""
        self._channel, self._folder = channel, folder
        self._lock = threading.Lock()  # Evaluations come from another thread.

    def after_iteration(self, line: Record) -> tuple[Record, bool]:
        """Passes an iteration's metrics `line` to the callbacks.

        Returns the scalars that they add to it, by name, and whether they stop the run.
        """
        reply = self._ask({"kind": "iteration", "metrics": line})
        if event := reply.get("stopped_on"):
            records.write_json(self._folder, _STOP, {"iteration": line["iteration"], "on": event})
        return reply.get("scalars", {}), bool(event)

    def after_evaluation(self, line: Record) -> Record:
        """Returns the scalars that the callbacks add to the evaluation metrics `line`.

        If a callback asks to stop, the next call of `after_iteration` reports that.
        """
        return self._ask({"kind": "evaluation", "metrics": line}).get("scalars", {})

    def still_stop_at(self, iteration: int) -> bool:
        """Returns whether a run that callbacks stopped at `iteration` should stay stopped.

        The stored event is sent to the current callbacks, which decide again.
        """
        stop = self._channel and records.read_json(self._folder, _STOP, iteration=int, on=dict)
        if not stop or stop["iteration"] != iteration:
            return False
        return bool(self._ask(stop["on"], again=True)["stopped_on"])

    def _ask(self, event: Message, *, again: bool = False) -> Message:
        if not self._channel:
            return {}
        with self._lock:
            # The reply to a learner that died waiting may still be on its way.
            question = uuid.uuid4().hex
            self._channel.send({"id": question, "event": event, "again": again})
            while True:
                try:
                    reply = self._channel.receive(_REMINDER_SECS)
                except EOFError:
                    raise FatalError("The process that called distrl.train has ended.") from None
                if reply is None:
                    kind, iteration = event["kind"], event["metrics"]["iteration"]
                    logger.warning(
                        "Waiting for callbacks: the %s at iteration %d.", kind, iteration
                    )
                elif reply["id"] == question:
                    return reply
