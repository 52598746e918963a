"""Defines what an actor reports about one round of one shard, apart from the sequence."""

import json
from typing import NamedTuple, Self

import numpy as np

from distrl.core.environment import Arrays
from distrl.core.packing import pack, unpack


class RolloutSummary(NamedTuple):
    """A shard's state after a round, and the N episodes that ended in that round.

    It travels to the learner with the round's sequence.
    """

    state: Arrays  # What the next round starts from. Empty if the environments cannot be saved.
    # [N, 4]: the index in the round of each episode's last step, its return, its length in env
    # steps, and the index of its environment.
    episodes: np.ndarray
    final_info: Arrays  # Each [N]: the `info` entries at each episode's end, or NaN if absent.
    info: Arrays  # Each [2]: an entry's sum over the round, and how many steps had it.
    continued: bool  # False if the round began with new episodes.
    notes: tuple[str, ...] = ()  # Reasons why the round may not be exactly repeatable.

    def encode(self) -> bytes:
        """Returns the summary as bytes."""
        groups = {"state": self.state, "final_info": self.final_info, "info": self.info}
        arrays = {f"{group}/{name}": a for group in groups for name, a in groups[group].items()}
        if self.notes:
            arrays["notes"] = np.frombuffer(json.dumps(self.notes).encode(), np.uint8)
        return pack(arrays | {"episodes": self.episodes, "continued": np.array(self.continued)})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Returns the summary that `encode` turned into `data`."""
        arrays = unpack(data)
        episodes, continued = arrays.pop("episodes"), bool(arrays.pop("continued"))
        notes = tuple(json.loads(arrays.pop("notes").tobytes())) if "notes" in arrays else ()
        groups: dict[str, Arrays] = {"state": {}, "final_info": {}, "info": {}}
        for key in sorted(arrays):
            group, _, name = key.partition("/")
            groups[group][name] = arrays[key]
        return cls(episodes=episodes, continued=continued, notes=notes, **groups)
