"""A small task in plain Python with Dict observations, which every contender imports."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_MOVES = ((0.1, 0.0), (-0.1, 0.0), (0.0, 0.1), (0.0, -0.1))
_DEPOTS = ((0.8, 0.8), (0.8, -0.8), (-0.8, 0.8), (-0.8, -0.8))
_REACH = 0.15
_EPISODE_STEPS = 200


class Courier(gymnasium.Env):
    """Walks in a square to the depot whose number it is shown, and is then shown another."""

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(len(_MOVES))
        self.observation_space = spaces.Dict(
            depot=spaces.Discrete(len(_DEPOTS)),
            position=spaces.Box(-1, 1, (2,)),
            time_left=spaces.Box(0, 1, (1,)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._x, self._y = self.np_random.uniform(-1, 1, 2).tolist()
        self._steps_left = _EPISODE_STEPS
        self._choose_depot()
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        before = self._distance()
        dx, dy = _MOVES[action]
        self._x = min(max(self._x + dx, -1.0), 1.0)
        self._y = min(max(self._y + dy, -1.0), 1.0)
        after = self._distance()
        if arrived := after < _REACH:
            self._choose_depot()
        self._steps_left -= 1
        return self._observation(), before - after + arrived, not self._steps_left, False, {}

    def _choose_depot(self) -> None:
        self._depot = int(self.np_random.integers(len(_DEPOTS)))

    def _distance(self) -> float:
        x, y = _DEPOTS[self._depot]
        return abs(x - self._x) + abs(y - self._y)

    def _observation(self) -> dict[str, Any]:
        return {
            "depot": self._depot,
            "position": np.array([self._x, self._y], np.float32),
            "time_left": np.array([self._steps_left / _EPISODE_STEPS], np.float32),
        }
