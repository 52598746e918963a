"""What one round did to one shard, apart from the sequence that it collected."""

import json
from typing import NamedTuple, Self

import numpy as np

from distrl.core.environment import Arrays
from distrl.core.packing import pack, unpack


class RolloutSummary(NamedTuple):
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
