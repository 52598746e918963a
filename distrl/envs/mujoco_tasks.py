"""Gymnasium's MuJoCo v5 tasks, for a whole batch at once. Tests hold each to the original."""

import numpy as np

from distrl.envs.batched import BatchedTask

Pair = tuple[np.ndarray, np.ndarray]
Outcome = tuple[np.ndarray, np.ndarray | bool]


class _NoisyStart(BatchedTask):
    """Episodes start near the model's own pose."""

    normal_velocity_noise = False

    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        env, scale = self.env, self.env._reset_noise_scale
        qpos = env.init_qpos + rng.uniform(-scale, scale, (count, env.model.nq))
        if self.normal_velocity_noise:
            return qpos, env.init_qvel + scale * rng.standard_normal((count, env.model.nv))
        return qpos, env.init_qvel + rng.uniform(-scale, scale, (count, env.model.nv))


class _Runner(_NoisyStart):
    """Paid for speed and charged for effort."""

    ground_coordinates = 1  # Leading entries of `qpos` that say where on the ground it is.

    def observation(self) -> np.ndarray:
        return _join(self.pose(), self.qvel)

    def outcome(self, velocity: np.ndarray) -> Outcome:
        return self.running_reward(velocity), False

    def pose(self) -> np.ndarray:
        hidden = self.ground_coordinates * self.env._exclude_current_positions_from_observation
        return self.qpos[:, hidden:]

    def running_reward(self, velocity: np.ndarray) -> np.ndarray:
        return self.env._forward_reward_weight * velocity - self.control_cost()

    def control_cost(self) -> np.ndarray:
        return self.env._ctrl_cost_weight * _squared_norm(self.ctrl)

    def if_healthy(self, healthy: np.ndarray, reward: np.ndarray) -> Outcome:
        """Adds the pay for staying upright, and ends the episodes of those that did not."""
        terminated = ~healthy & bool(self.env._terminate_when_unhealthy)
        return reward + self.env._healthy_reward * healthy, terminated


class HalfCheetah(_Runner):
    normal_velocity_noise = True


class Swimmer(_Runner):
    ground_coordinates = 2


class Walker2d(_Runner):
    def observation(self) -> np.ndarray:
        return _join(self.pose(), self.qvel.clip(-10, 10))

    def outcome(self, velocity: np.ndarray) -> Outcome:
        return self.if_healthy(self.healthy(), self.running_reward(velocity))

    def healthy(self) -> np.ndarray:
        high_enough = _between(self.qpos[:, 1], self.env._healthy_z_range)
        return high_enough & _between(self.qpos[:, 2], self.env._healthy_angle_range)


class Hopper(Walker2d):
    def healthy(self) -> np.ndarray:
        state = _join(self.qpos[:, 2:], self.qvel)
        return super().healthy() & _between(state, self.env._healthy_state_range).all(axis=1)


class Ant(_Runner):
    derived_fields = ("xpos",)
    reads_contact_forces = True
    normal_velocity_noise = True
    ground_coordinates = 2

    def position(self) -> np.ndarray:
        return self.sim.xpos[:, self.env.model.body(self.env._main_body).id, 0].copy()

    def observation(self) -> np.ndarray:
        forces = [self._forces()[:, 1:]] if self.env._include_cfrc_ext_in_observation else []
        return _join(self.pose(), self.qvel, *forces)

    def outcome(self, velocity: np.ndarray) -> Outcome:
        (lowest, highest), height = self.env._healthy_z_range, self.qpos[:, 2]
        finite = np.isfinite(_join(self.qpos, self.qvel)).all(axis=1)
        contact_cost = self.env._contact_cost_weight * _squared_norm(self._forces())
        healthy = finite & (lowest <= height) & (height <= highest)
        return self.if_healthy(healthy, self.running_reward(velocity) - contact_cost)

    def _forces(self) -> np.ndarray:
        return self.contact_forces.clip(*self.env._contact_force_range)


class _HumanoidBody(_Runner):
    derived_fields = ("xipos", "cinert", "cvel", "qfrc_actuator")
    reads_contact_forces = True
    ground_coordinates = 2

    def observation(self) -> np.ndarray:
        env, sim = self.env, self.sim
        optional = [
            (env._include_cinert_in_observation, sim.cinert[:, 1:]),
            (env._include_cvel_in_observation, sim.cvel[:, 1:]),
            (env._include_qfrc_actuator_in_observation, sim.qfrc_actuator[:, 6:]),
            (env._include_cfrc_ext_in_observation, self.contact_forces[:, 1:]),
        ]
        return _join(self.pose(), self.qvel, *(part for wanted, part in optional if wanted))

    def contact_cost(self, weight: float, limits: tuple[float, float]) -> np.ndarray:
        return (weight * _squared_norm(self.contact_forces)).clip(*limits)


class Humanoid(_HumanoidBody):
    def position(self) -> np.ndarray:
        mass = self.env.model.body_mass
        return (self.sim.xipos[:, :, 0] * mass).sum(axis=1) / mass.sum()

    def outcome(self, velocity: np.ndarray) -> Outcome:
        cost = self.contact_cost(self.env._contact_cost_weight, self.env._contact_cost_range)
        healthy = _between(self.qpos[:, 2], self.env._healthy_z_range)
        return self.if_healthy(healthy, self.running_reward(velocity) - cost)


class HumanoidStandup(_HumanoidBody):
    def outcome(self, velocity: np.ndarray) -> Outcome:
        cost = self.contact_cost(self.env._impact_cost_weight, self.env._impact_cost_range)
        height_reward = self.qpos[:, 2] / self.env.model.opt.timestep
        return 1 + height_reward - self.control_cost() - cost, False


class InvertedPendulum(_NoisyStart):
    def observation(self) -> np.ndarray:
        return _join(self.qpos, self.qvel)

    def outcome(self, velocity: np.ndarray) -> Outcome:
        upright = np.isfinite(self.observation()).all(axis=1) & (np.abs(self.qpos[:, 1]) <= 0.2)
        return upright.astype(float), ~upright


class InvertedDoublePendulum(_NoisyStart):
    derived_fields = ("site_xpos", "qfrc_constraint")
    normal_velocity_noise = True

    def observation(self) -> np.ndarray:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        clipped = _join(self.qvel, self.sim.qfrc_constraint[:, :1]).clip(-10, 10)
        return _join(cart, np.sin(angles), np.cos(angles), clipped)

    def outcome(self, velocity: np.ndarray) -> Outcome:
        tip_x, _, tip_height = self.sim.site_xpos[:, 0].T
        fallen = tip_height <= 1
        distance_cost = 0.01 * tip_x**2 + (tip_height - 2) ** 2
        speed_cost = 1e-3 * self.qvel[:, 1] ** 2 + 5e-3 * self.qvel[:, 2] ** 2
        return self.env._healthy_reward * ~fallen - distance_cost - speed_cost, fallen


class _Arm(BatchedTask):
    """An arm, and things to reach that start at rest."""

    derived_fields = ("xpos",)

    def at(self, body: str) -> np.ndarray:
        return self.sim.xpos[:, self.env.model.body(body).id]

    def distance(self, body: str, other: str) -> np.ndarray:
        return np.sqrt(_squared_norm(self.at(body) - self.at(other)))

    def control_cost(self) -> np.ndarray:
        return self.env._reward_control_weight * _squared_norm(self.ctrl)

    def initial_velocity(self, count: int, at_rest: int, rng: np.random.Generator) -> np.ndarray:
        qvel = self.env.init_qvel + rng.uniform(-0.005, 0.005, (count, self.env.model.nv))
        qvel[:, -at_rest:] = 0
        return qvel


class Reacher(_Arm):
    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        qpos = self.env.init_qpos + rng.uniform(-0.1, 0.1, (count, self.env.model.nq))
        qpos[:, -2:] = _points(count, (-0.2, -0.2), (0.2, 0.2), radii=(0, 0.2), rng=rng)
        return qpos, self.initial_velocity(count, at_rest=2, rng=rng)

    def observation(self) -> np.ndarray:
        angles, target = self.qpos[:, :2], self.qpos[:, 2:]
        gap = self.at("fingertip") - self.at("target")
        return _join(np.cos(angles), np.sin(angles), target, self.qvel[:, :2], gap[:, :2])

    def outcome(self, velocity: np.ndarray) -> Outcome:
        miss = self.env._reward_dist_weight * self.distance("fingertip", "target")
        return -miss - self.control_cost(), False


class Pusher(_Arm):
    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        qpos = np.tile(self.env.init_qpos, (count, 1))
        qpos[:, -4:-2] = _points(count, (-0.3, -0.2), (0, 0.2), radii=(0.17, np.inf), rng=rng)
        qpos[:, -2:] = 0
        return qpos, self.initial_velocity(count, at_rest=4, rng=rng)

    def observation(self) -> np.ndarray:
        places = map(self.at, ("tips_arm", "object", "goal"))
        return _join(self.qpos[:, :7], self.qvel[:, :7], *places)

    def outcome(self, velocity: np.ndarray) -> Outcome:
        miss = self.env._reward_dist_weight * self.distance("object", "goal")
        reach = self.env._reward_near_weight * self.distance("object", "tips_arm")
        return -miss - reach - self.control_cost(), False


# By the module and name of the gymnasium class that each reproduces.
TASKS: dict[str, type[BatchedTask]] = {
    "ant_v5.AntEnv": Ant,
    "half_cheetah_v5.HalfCheetahEnv": HalfCheetah,
    "hopper_v5.HopperEnv": Hopper,
    "humanoid_v5.HumanoidEnv": Humanoid,
    "humanoidstandup_v5.HumanoidStandupEnv": HumanoidStandup,
    "inverted_double_pendulum_v5.InvertedDoublePendulumEnv": InvertedDoublePendulum,
    "inverted_pendulum_v5.InvertedPendulumEnv": InvertedPendulum,
    "pusher_v5.PusherEnv": Pusher,
    "reacher_v5.ReacherEnv": Reacher,
    "swimmer_v5.SwimmerEnv": Swimmer,
    "walker2d_v5.Walker2dEnv": Walker2d,
}


def _rows(array: np.ndarray) -> np.ndarray:
    return array if array.ndim == 2 else array.reshape(len(array), -1)


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([_rows(part) for part in parts], axis=1)


def _squared_norm(rows: np.ndarray) -> np.ndarray:
    return np.add.reduce(np.square(_rows(rows)), axis=1)


def _between(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return (limits[0] < values) & (values < limits[1])


def _points(
    count: int,
    low: tuple[float, float],
    high: tuple[float, float],
    radii: tuple[float, float],
    rng: np.random.Generator,
) -> np.ndarray:
    """Uniform points [count, 2] of a rectangle, whose distance from the origin is in `radii`."""
    points = np.empty((0, 2))
    while len(points) < count:
        drawn = rng.uniform(low, high, (count, 2))
        points = np.concatenate([points, drawn[_between(np.hypot(*drawn.T), radii)]])
    return points[:count]
