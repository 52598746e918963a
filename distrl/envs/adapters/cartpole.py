"""Adds partial resets and state saving to gymnasium's vectorized CartPole."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

from distrl.core.environment import Arrays

_CONSTANTS = (
    *("gravity", "masspole", "total_mass", "length", "polemass_length", "force_mag", "tau"),
    *("kinematics_integrator", "theta_threshold_radians", "x_threshold", "_sutton_barto_reward"),
)


class CartPoles(CartPoleVectorEnv):
    """Simulates `count` CartPoles with the constants of `original`, and with no time limit."""

    state: Any  # [4, B]

    def __init__(self, original: CartPoleEnv, count: int) -> None:
        super().__init__(count, max_episode_steps=np.iinfo(np.int32).max)
        for name in _CONSTANTS:
            setattr(self, name, getattr(original, name))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        """Resets the environments where `options["reset_mask"]` [B] is True, or else all.

        Returns the observations [B, 4] of all B environments, and an empty info dict.
        """
        if not options:
            return super().reset(seed=seed)
        wanted = options["reset_mask"]
        self.state[:, wanted] = self.np_random.uniform(self.low, self.high, (4, wanted.sum()))
        self.steps[wanted], self.prev_done[wanted] = 0, False
        return self.state.T.astype(np.float32), {}

    def save_state(self) -> Arrays:
        """Returns {"state": [4, B]}, the positions and velocities of the B carts and poles."""
        return {"state": self.state}

    def load_state(self, state: Arrays) -> None:
        """Restores what `save_state` returned."""
        self.state = state["state"]
