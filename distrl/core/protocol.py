"""What the roles say to each other, all of it through Reverb tables.

A message is a JSON header and a payload of named arrays. Delivery is not guaranteed and may
happen twice: whoever wants an answer asks again, and answers say what they answer.
"""

import dataclasses
import json
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy

from distrl.core.environment import Arrays

VERSION = 4

BULLETIN_TABLE = "bulletin"  # The learner's newest `Bulletin`, for everyone.
REPORTS_TABLE = "reports"  # To the learner.
MAILBOXES = tuple(f"mailbox_{number}" for number in range(256))  # From it, one per worker.


@dataclasses.dataclass(frozen=True)
class Bulletin:
    """All that a worker needs to take part. A rising `beat` shows that the learner lives."""

    run_id: str
    config: dict[str, Any]
    root_dir: str
    spaces: str
    tables: list[Any]  # A `ReplaySpec`.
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
class Goodbye:
    worker_id: str
    name: str
    error: str | None
    fatal: bool  # The run cannot go on.


@dataclasses.dataclass(frozen=True)
class Mail:
    """A message for one worker. Mailboxes are reused, so it names its reader."""

    recipient: str  # The learner's incarnation and the worker's id.


@dataclasses.dataclass(frozen=True)
class Weights(Mail):
    """Payload: the policy's variables."""

    version: int


@dataclasses.dataclass(frozen=True)
class Order(Mail):
    """Collect one round of one shard. Payload: the shard's state, if it has one."""

    shard: int
    round: int
    version: int
    exploration: list[float]  # An `Exploration`.
    release: bool = False  # Close the shard before answering, as another actor is to open it.


@dataclasses.dataclass(frozen=True)
class Review(Mail):
    """Export a policy, or else evaluate it. Payload: its variables."""

    iteration: int
    env_steps: int
    train_steps: int
    episodes: int  # 0 to export.
    final: bool
    longest_episode: int = 0  # Steps of the longest recent one in training.


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The answer to a `Review`."""

    sender: str  # The `recipient` of the review.
    iteration: int
    returns: list[float]
    lengths: list[int]
    info: dict[str, float]  # Metrics from the environments' `info`.
    cut_episodes: int = 0  # Those with no time limit that had not ended when scoring stopped.


@dataclasses.dataclass(frozen=True)
class End(Mail):
    """The run is over. The bulletin says so too, but is read less often."""


class AnswerKey(NamedTuple):
    """Which order a sequence answers. It travels in every table, since they fill separately."""

    sender: str  # The `recipient` of the order.
    shard: int
    round: int

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(*json.loads(data))


class Outcome(NamedTuple):
    """What a round did to a shard. It travels with the sequence."""

    state: Arrays  # To go on from; empty if the environments cannot be saved.
    episodes: np.ndarray  # [N, 4]: last step, return, length and environment of those that ended.
    final_info: Arrays  # Each [N]: the `info` entries at those ends, NaN where there was none.
    info: Arrays  # Each [2]: an entry's sum over the round, and how many steps had it.
    continued: bool  # False if the round began with new episodes.
    notes: tuple[str, ...] = ()  # Why the same command might have given another round.

    def encode(self) -> bytes:
        groups = {"state": self.state, "final_info": self.final_info, "info": self.info}
        arrays = {f"{group}/{name}": a for group in groups for name, a in groups[group].items()}
        if self.notes:
            arrays["notes"] = np.frombuffer(json.dumps(self.notes).encode(), np.uint8)
        return pack(arrays | {"episodes": self.episodes, "continued": np.array(self.continued)})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        arrays = unpack(data)
        episodes, continued = arrays.pop("episodes"), bool(arrays.pop("continued"))
        notes = tuple(json.loads(arrays.pop("notes").tobytes())) if "notes" in arrays else ()
        groups: dict[str, Arrays] = {"state": {}, "final_info": {}, "info": {}}
        for key in sorted(arrays):
            group, _, name = key.partition("/")
            groups[group][name] = arrays[key]
        return cls(episodes=episodes, continued=continued, notes=notes, **groups)


_KINDS = {
    kind.__name__: kind
    for kind in (Bulletin, Heartbeat, Goodbye, Weights, Order, Review, Verdict, End)
}


class Foreign(NamedTuple):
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
        return Foreign(fields.get("name", "The learner"), version)
    return _KINDS[fields.pop("kind")](**fields)


def pack(arrays: Arrays) -> bytes:
    # safetensors reads raw memory, so views must be made contiguous first.
    return safetensors.numpy.save({name: array.copy(order="C") for name, array in arrays.items()})


def unpack(payload: bytes) -> Arrays:
    return safetensors.numpy.load(payload)
