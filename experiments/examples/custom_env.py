"""A gymnasium environment with a Dict observation, masked actions, metrics and exact resume.

    distrl check --env_name=experiments.examples.custom_env:Maze
    distrl train --root_dir=runs/maze --env_name=experiments.examples.custom_env:Maze \
        --env_kwargs='{"size": 7}' --max_episode_steps=50 --total_env_steps=1e5
"""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Maze(gymnasium.Env):
    """Walk to the goal on a square grid. Moves off the edge are illegal."""

    def __init__(self, size=5):
        self.size = size
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            position=spaces.MultiDiscrete([size, size]),
            to_goal=spaces.Box(-1, 1, (2,), np.float32),
            action_mask=spaces.MultiBinary(len(MOVES)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.position, self.goal = np.transpose(np.divmod(cells, self.size))
        return self._observe(), {}

    def step(self, action):
        self.position = self.position + MOVES[action]
        distance = int(np.abs(self.goal - self.position).sum())
        arrived = distance == 0
        info = {"is_success": arrived, "distance": distance}
        return self._observe(), 1.0 if arrived else -0.05, arrived, False, info

    def render(self):
        grid = np.full((self.size, self.size, 3), 240, np.uint8)
        grid[tuple(self.goal)], grid[tuple(self.position)] = (40, 170, 70), (40, 80, 220)
        return grid.repeat(32, axis=0).repeat(32, axis=1)

    # These two methods let a run resume mid-episode. distrl saves `np_random` itself.
    def save_state(self):
        return {"position": self.position, "goal": self.goal}

    def load_state(self, state):
        self.position, self.goal = state["position"], state["goal"]

    def _observe(self):
        reached = self.position + MOVES
        return {
            "position": self.position,
            "to_goal": np.float32((self.goal - self.position) / self.size),
            "action_mask": ((reached >= 0) & (reached < self.size)).all(axis=1),
        }
