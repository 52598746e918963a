"""A simulator that is slow without using the processor, as one behind a socket is."""

import time
from typing import Any

import gymnasium


class Sleeping(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))

    def step(self, action: Any) -> tuple:
        time.sleep(0.01)
        return super().step(action)


gymnasium.register("Sleeping-v0", lambda: Sleeping())
