"""Your own robot on the batched simulator: an arm that carries an unknown load to a goal.

    distrl check --env_name=experiments.examples.custom_robot:Reach
    distrl train --root_dir=runs/reach --env_name=experiments.examples.custom_robot:Reach \
        --total_env_steps=1e6
"""

import pathlib

import numpy as np

from distrl import BatchedTask

MJCF = pathlib.Path(__file__).with_name("arm.xml")


class Reach(BatchedTask):
    def __init__(self, num_envs, tolerance=0.03):
        super().__init__(num_envs, MJCF, frame_skip=4, max_episode_steps=100)
        self.tolerance = tolerance
        self.goal = np.zeros((num_envs, 2))  # Saved in checkpoints, like any array attribute.
        self.hand = self.sim.site("hand").xpos[:, :2]  # A view that follows the simulation.

    def reset(self, ids, rng):
        count = len(ids)
        self.qpos[ids] = rng.uniform(-2, 2, (count, self.model.nq))
        angle, radius = rng.uniform(-np.pi, np.pi, count), rng.uniform(0.2, 0.38, count)
        self.goal[ids] = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
        self.sim.mocap_pos[ids, 0, :2] = self.goal[ids]  # Moves the goal's marker in videos.
        self.sim.expand("body_mass")[ids, self.model.body("load").id] = rng.uniform(
            0.05, 0.3, count
        )

    def outcome(self):
        distance = np.linalg.norm(self.goal - self.hand, axis=1)
        reward = -distance - 0.01 * np.square(self.ctrl).sum(axis=1)
        arrived = distance < self.tolerance
        return reward, arrived, {"is_success": arrived, "distance": distance}

    def observation(self):
        joints = np.hstack([np.cos(self.qpos), np.sin(self.qpos), self.qvel])
        return {"joints": joints, "hand": self.hand, "to_goal": self.goal - self.hand}
