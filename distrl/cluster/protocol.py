"""Defines the messages that the roles exchange through Reverb tables.

A message is a JSON header and a payload of named arrays. It may be lost or delivered twice, so a
sender repeats a request that gets no reply, and each reply identifies its request.
"""

import dataclasses
import json
from typing import Any, NamedTuple, Self

VERSION = 5

ANNOUNCEMENT_TABLE = "bulletin"  # Holds the newest `RunAnnouncement`, which all roles read.
REPORTS_TABLE = "reports"  # Carries the workers' messages to the learner.
# The learner assigns each worker one of these tables, and writes that worker's messages to it.
MAILBOXES = tuple(f"mailbox_{number}" for number in range(256))


@dataclasses.dataclass(frozen=True)
class RunAnnouncement:
    """The learner's periodic broadcast, with all that a worker needs to take part in the run."""

    run_id: str
    config: dict[str, Any]
    root_dir: str
    spaces: str
    tables: list[Any]  # The `TableSpec` of each queue of experience.
    sizes: dict[str, Any]  # For `distrl status`, which cannot import a user's algorithm.
    readings: dict[str, Any] = dataclasses.field(default_factory=dict)  # See `Spaces.readings`.
    incarnation: str = ""  # A random id, which is new each time a learner starts.
    beat: int = 0  # Rises with each announcement, which shows that the learner is alive.
    mailboxes: dict[str, str] = dataclasses.field(default_factory=dict)  # Table names by worker id.
    status: dict[str, Any] = dataclasses.field(default_factory=dict)  # For `distrl status`.
    ended: bool = False
    error: str | None = None


@dataclasses.dataclass(frozen=True)
class Heartbeat:
    """A worker's periodic sign of life. The first one is also its request to join the run."""

    run_id: str
    incarnation: str  # Identifies the learner whose settings the worker is using.
    worker_id: str  # New each time a worker starts.
    name: str  # Stays the same when `distrl train` restarts the worker.
    role: str
    platform: str
    code: dict[str, str]  # See `importing.code_digests`.
    mailbox: str | None  # The mailbox that the worker last read, and asks to keep.
    idle_secs: float  # How long the worker has been waiting for a message, or 0 if it is busy.


@dataclasses.dataclass(frozen=True)
class WorkerExit:
    """Tells the learner that a worker is leaving, and with which error, if any."""

    worker_id: str
    name: str
    error: str | None
    fatal: bool  # Whether the error must end the whole run.


@dataclasses.dataclass(frozen=True)
class WorkerMessage:
    """A message from the learner to one worker. It names the worker, as mailboxes are reused."""

    recipient: str  # The learner's incarnation and the worker's id.


@dataclasses.dataclass(frozen=True)
class Weights(WorkerMessage):
    """Gives an actor one version of the policy. The payload holds the policy's variables."""

    version: int


@dataclasses.dataclass(frozen=True)
class Order(WorkerMessage):
    """Asks an actor for one round of one shard. The payload holds the shard's state, if any."""

    shard: int
    round: int
    version: int  # The policy version to act with.
    exploration: list[float]  # The fields of an `Exploration`.
    release: bool = False  # Whether to close the shard before replying, as it is changing actors.


@dataclasses.dataclass(frozen=True)
class EvalRequest(WorkerMessage):
    """Asks an evaluator to evaluate or export a policy. The payload holds its variables."""

    iteration: int
    env_steps: int
    train_steps: int
    clock: int  # Equals `env_steps` or `train_steps`. See `TrainState.clock`.
    episodes: int  # The number of episodes to play. With 0, the policy is exported instead.
    final: bool  # Whether this is the run's last policy.
    longest_episode: int = 0  # The length in steps of the longest recent training episode.


@dataclasses.dataclass(frozen=True)
class EvalResult:
    """The reply to an `EvalRequest`, with each episode's return and length (none for an export)."""

    sender: str  # The `recipient` of the request.
    iteration: int
    returns: list[float]
    lengths: list[int]
    info: dict[str, float]  # Metrics from the environments' `info`.
    cut_episodes: int = 0  # How many episodes with no time limit were cut before they ended.


@dataclasses.dataclass(frozen=True)
class End(WorkerMessage):
    """Tells a worker that the run is over, sooner than it would learn from the announcement."""


class OrderKey(NamedTuple):
    """Identifies the order that an item of experience answers.

    An actor writes the key to every experience table, because the tables fill independently.
    """

    sender: str  # The `recipient` of the order.
    shard: int
    round: int

    def encode(self) -> bytes:
        """Returns the key as JSON."""
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Returns the key that `encode` serialized as `data`."""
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
    """Takes the place of a decoded message whose sender uses another protocol version."""

    speaker: str
    version: int

    def __str__(self) -> str:
        return (
            f"{self.speaker} speaks protocol version {self.version}, and this process version "
            f"{VERSION}. Install the same release of distrl on every host."
        )


def recipient(incarnation: str, worker_id: str) -> str:
    """Returns the string that addresses a message to a worker, until the learner restarts.

    `incarnation` is the random id that the learner draws each time it starts.
    """
    return f"{incarnation}/{worker_id}"


def encode(message: Any) -> bytes:
    """Returns the JSON header of a message: the protocol version, class name and fields."""
    header = {"protocol": VERSION, "kind": type(message).__name__}
    return json.dumps(header | vars(message)).encode()


def decode(header: bytes) -> Any:
    """Returns the message in `header`, or a `VersionMismatch` if its protocol version differs."""
    fields = json.loads(header)
    if (version := fields.pop("protocol")) != VERSION:
        return VersionMismatch(fields.get("name", "The learner"), version)
    return _KINDS[fields.pop("kind")](**fields)
