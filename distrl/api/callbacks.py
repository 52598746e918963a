"""Calls the user's callbacks in the user's process, when the learner reports an event."""

import dataclasses
import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, SupportsFloat

from distrl.errors import FatalError
from distrl.system.channel import Message


@dataclasses.dataclass
class Event:
    """An iteration or an evaluation that has just ended."""

    kind: Literal["iteration", "evaluation"]
    iteration: int
    env_steps: int
    metrics: Mapping[str, Any]  # The event's line of metrics.jsonl or eval.jsonl.
    _stop: bool = dataclasses.field(default=False, init=False, repr=False)

    def stop(self) -> None:
        """Finishes the run after this iteration.

        For an evaluation event, the run finishes after the iteration that is in progress.
        """
        self._stop = True


# A callback may return named scalars, which are logged with the event's metrics.
type Callback = Callable[[Event], Mapping[str, SupportsFloat] | None]


class Responder:
    """Calls the callbacks for each event of a run, and builds the replies.

    It outlives a learner that restarts, so it also remembers whether a callback stopped the run.
    """

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        self.callbacks = list(callbacks) if isinstance(callbacks, Iterable) else []
        if not (isinstance(callbacks, Iterable) and all(map(callable, self.callbacks))):
            raise FatalError(f"callbacks must be a list of functions, not {callbacks!r}.")
        self._stopped_on: Message | None = None
        self._has_called = False

    def reply_to(self, question: Message) -> Message:
        """Returns the callbacks' scalars for an event, and any event that stopped the run."""
        event, scalars = question["event"], {}
        # Both the supervisor and each learner ask whether an earlier stop still holds.
        if not (question["again"] and self._has_called):
            scalars = self._call(event)
        stop = self._stopped_on
        # A restarted learner must first repeat the iterations from its checkpoint to the stop.
        due = stop and event["metrics"]["iteration"] >= stop["metrics"]["iteration"]
        return {"id": question["id"], "scalars": scalars, "stopped_on": stop if due else None}

    def _call(self, message: Message) -> dict[str, float | None]:
        self._has_called = True
        line = message["metrics"]
        scalars: dict[str, float | None] = {}
        for callback in self.callbacks:
            event = Event(message["kind"], line["iteration"], line["env_steps"], dict(line))
            scalars |= _checked(callback(event), line, _name_of(callback))
            if event._stop:
                self._stopped_on = self._stopped_on or message
        return scalars


def _checked(returned: object, line: Message, source: str) -> dict[str, float | None]:
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        raise FatalError(
            f"Callback {source} returned {reprlib.repr(returned)}. Return a dict of numbers or "
            "None; event.stop() ends the run."
        )
    for name in returned:
        if not (isinstance(name, str) and name and name.isprintable()):
            raise FatalError(f"Callback {source} named a scalar {name!r}. Use one line of text.")
        if name in line:
            raise FatalError(f"Callback {source} returned {name!r}, which distrl logs. Rename it.")
    return {name: _number(value, name, source) for name, value in returned.items()}


def _number(value: Any, name: str, source: str) -> float | None:
    """Returns `value` as an int or a float, or None if it is not finite, as JSON requires."""
    try:
        finite = math.isfinite(value)  # Unlike `float`, it refuses text.
    except (TypeError, ValueError, OverflowError):
        raise FatalError(
            f"Callback {source} returned {reprlib.repr(value)} for {name!r}, which is not a number."
        ) from None
    if not finite:
        return None
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _name_of(callback: Callback) -> str:
    return getattr(callback, "__name__", type(callback).__name__)
