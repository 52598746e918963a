"""What the roles say to each other, all of it through Reverb tables.

A message is a JSON header and a payload of named arrays. Delivery is not guaranteed and may
happen twice: whoever wants an answer asks again, and answers say what they answer.
"""

import dataclasses
import json
from typing import Any, NamedTuple, Self

VERSION = 4

ANNOUNCEMENT_TABLE = "bulletin"  # The learner's newest `RunAnnouncement`, for everyone.
REPORTS_TABLE = "reports"  # To the learner.
MAILBOXES = tuple(f"mailbox_{number}" for number in range(256))  # From it, one per worker.


@dataclasses.dataclass(frozen=True)
class RunAnnouncement:
    """All that a worker needs to take part. A rising `beat` shows that the learner lives."""

    run_id: str
    config: dict[str, Any]
    root_dir: str
    spaces: str
    tables: list[Any]  # The `TableSpec` of each queue of experience.
    sizes: dict[str, Any]  # For `distrl status`, which cannot import a user's algorithm.
    readings: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of the spaces.
    incarnation: str = ""  # New each time a learner starts.
    beat: int = 0
    mailboxes: dict[str, str] = dataclasses.field(default_factory=dict)  # By worker id.
    status: dict[str, Any] = dataclasses.field(default_factory=dict)  # For `distrl status`.
    ended: bool = False
    error: str | None = None


@dataclasses.dataclass(frozen=True)
class Heartbeat:
    """A worker's request to join, and then its sign of life."""

    run_id: str
    incarnation: str  # Of the learner whose settings it has taken.
    worker_id: str  # New each time a worker starts.
    name: str  # Kept by a worker that `distrl train` restarts.
    role: str
    platform: str
    code: dict[str, str]  # See `importing.code_digests`.
    mailbox: str | None  # The one it last read, which it would like to keep.
    idle_secs: float


@dataclasses.dataclass(frozen=True)
class WorkerExit:
    worker_id: str
    name: str
    error: str | None
    fatal: bool  # The run cannot go on.


@dataclasses.dataclass(frozen=True)
class WorkerMessage:
    """A message for one worker. Mailboxes are reused, so it names its reader."""

    recipient: str  # The learner's incarnation and the worker's id.


@dataclasses.dataclass(frozen=True)
class Weights(WorkerMessage):
    """Payload: the policy's variables."""

    version: int


@dataclasses.dataclass(frozen=True)
class Order(WorkerMessage):
    """Collect one round of one shard. Payload: the shard's state, if it has one."""

    shard: int
    round: int
    version: int
    exploration: list[float]  # An `Exploration`.
    release: bool = False  # Close the shard before answering, as another actor is to open it.


@dataclasses.dataclass(frozen=True)
class EvalRequest(WorkerMessage):
    """Export a policy, or else evaluate it. Payload: its variables."""

    iteration: int
    env_steps: int
    train_steps: int
    clock: int  # One of those two: see `TrainState.clock`.
    episodes: int  # 0 to export.
    final: bool
    longest_episode: int = 0  # Steps of the longest recent one in training.


@dataclasses.dataclass(frozen=True)
class EvalResult:
    """The answer to a `EvalRequest`."""

    sender: str  # The `recipient` of the review.
    iteration: int
    returns: list[float]
    lengths: list[int]
    info: dict[str, float]  # Metrics from the environments' `info`.
    cut_episodes: int = 0  # Those with no time limit that had not ended when scoring stopped.


@dataclasses.dataclass(frozen=True)
class End(WorkerMessage):
    """The run is over. The bulletin says so too, but is read less often."""


class OrderKey(NamedTuple):
    """Which order a sequence answers. It travels in every table, since they fill separately."""

    sender: str  # The `recipient` of the order.
    shard: int
    round: int

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(*json.loads(data))


_KINDS = {
    kind.__name__: kind
    for kind in (
        RunAnnouncement,
        Heartbeat,
        WorkerExit,
        Weights,
        Order,
        EvalRequest,
        EvalResult,
        End,
    )
}


class VersionMismatch(NamedTuple):
    """Stands for a message from a release of distrl that speaks differently."""

    speaker: str
    version: int

    def __str__(self) -> str:
        return (
            f"{self.speaker} speaks protocol version {self.version}, and this process version "
            f"{VERSION}. Install the same release of distrl on every host."
        )


def recipient(incarnation: str, worker_id: str) -> str:
    return f"{incarnation}/{worker_id}"


def encode(message: Any) -> bytes:
    header = {"protocol": VERSION, "kind": type(message).__name__}
    return json.dumps(header | vars(message)).encode()


def decode(header: bytes) -> Any:
    fields = json.loads(header)
    if (version := fields.pop("protocol")) != VERSION:
        return VersionMismatch(fields.get("name", "The learner"), version)
    return _KINDS[fields.pop("kind")](**fields)
