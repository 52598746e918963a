"""Trains with TF-Agents' own PPO example (`schulman17`), evaluation off.

Only the example's environment loader is replaced. So it collects the whole batch from one
environment, its value network uses ReLU, and its Reverb server listens on every interface.
"""

from collections.abc import Callable

import gymnasium
import numpy as np
import protocol
from tf_agents.environments import py_environment, suite_mujoco
from tf_agents.examples.ppo.schulman17 import train_eval_lib
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step


class _GymnasiumEnvironment(py_environment.PyEnvironment):
    """A gymnasium task with Box spaces. Calls `before_step` with the steps taken so far."""

    def __init__(self, env_name: str, before_step: Callable[[int], None]) -> None:
        super().__init__(handle_auto_reset=True)
        self._env = gymnasium.make(env_name)
        self._before_step = before_step
        self._env_steps = 0

    def observation_spec(self) -> array_spec.ArraySpec:
        return array_spec.ArraySpec(self._env.observation_space.shape, np.float32, "observation")

    def action_spec(self) -> array_spec.BoundedArraySpec:
        space = self._env.action_space
        return array_spec.BoundedArraySpec(space.shape, np.float32, space.low, space.high, "action")

    def _reset(self) -> time_step.TimeStep:
        return time_step.restart(self._env.reset()[0].astype(np.float32))

    def _step(self, action: np.ndarray) -> time_step.TimeStep:
        self._before_step(self._env_steps)
        self._env_steps += 1
        observation, reward, terminated, truncated, _ = self._env.step(action)
        observation = observation.astype(np.float32)
        if terminated:
            return time_step.termination(observation, reward)
        if truncated:
            return time_step.truncation(observation, reward)
        return time_step.transition(observation, reward)


def main() -> None:
    args = protocol.parse_flags(__doc__)
    batch_size = args.num_envs * args.collect_sequence_length
    log = protocol.ProgressLog(args.root_dir)

    def record_updates(env_steps: int) -> None:
        # The example has no callback, but a batch's first step follows the previous update.
        if env_steps % batch_size == 0:
            log.record(env_steps)

    suite_mujoco.load = lambda env_name: _GymnasiumEnvironment(env_name, record_updates)
    train_eval_lib.train_eval(
        str(args.root_dir),
        env_name=args.env_name,
        num_iterations=args.total_env_steps // batch_size,
        actor_fc_layers=args.actor_fc_layers,
        value_fc_layers=args.value_fc_layers,
        collect_sequence_length=batch_size,
        minibatch_size=args.minibatch_size,
        num_epochs=args.num_epochs,
        eval_interval=0,
    )


if __name__ == "__main__":
    main()
