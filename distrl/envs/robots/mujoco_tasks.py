"""Batched versions of gymnasium's MuJoCo v5 tasks. Tests compare each with its original."""

import abc
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.core.environment import Arrays
from distrl.core.spaces import Spaces
from distrl.envs.robots.batched import BatchedEnvironments, BatchedTask, Outcome
from distrl.errors import FatalError

logger = logging.getLogger(__name__)

type Pair = tuple[np.ndarray, np.ndarray]
_TRIAL_STEPS = 20


class _Reproduced(BatchedTask):
    """A batched copy of the `MujocoEnv` `env`, which only supplies the model and constants."""

    derived_fields: tuple[str, ...] = ()  # The derived MjData fields that the task reads.

    def __init__(self, env: Any, num_envs: int) -> None:
        super().__init__(num_envs, env.model, env.frame_skip)
        self.env = env
        for field in self.derived_fields:
            self.sim.bind(field)
        view = env.mujoco_renderer
        self.camera = {"default_cam_config": view.default_cam_config, "camera_id": view.camera_id}
        # Checkpoints hold this, because derived positions lag the state by one physics step.
        self._position = np.zeros(num_envs)

    @abc.abstractmethod
    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        """Returns random joint positions and velocities, one row for each of `count` episodes."""

    def position(self) -> np.ndarray:
        """Returns each robot's position [B] along the x axis."""
        return self.qpos[:, 0].copy()

    def velocity(self) -> np.ndarray:
        """Returns the rate of change [B] of `position` since the last call. Call once a step."""
        before, self._position = self._position, self.position()
        return (self._position - before) / self.dt

    def reset(self, ids: np.ndarray, rng: np.random.Generator) -> None:
        self.qpos[ids], self.qvel[ids] = self.initial_state(len(ids), rng)

    def after_reset(self, ids: np.ndarray) -> None:
        self._position[ids] = self.position()[ids]

    def save_state(self) -> Arrays:
        return {"physics": self.sim.state.copy(), "position": self._position.copy()}

    def load_state(self, state: Arrays) -> None:
        self.sim.state[:] = state["physics"]
        self._position[:] = state["position"]

    def close(self) -> None:
        self.env.close()


class _NoisyStart(_Reproduced):
    """A task whose episodes start in the model's default pose plus noise."""

    normal_velocity_noise = False

    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        env, scale = self.env, self.env._reset_noise_scale
        qpos = env.init_qpos + rng.uniform(-scale, scale, (count, env.model.nq))
        if self.normal_velocity_noise:
            return qpos, env.init_qvel + scale * rng.standard_normal((count, env.model.nv))
        return qpos, env.init_qvel + rng.uniform(-scale, scale, (count, env.model.nv))


class _Runner(_NoisyStart):
    """A locomotion task that rewards forward velocity and penalizes large controls."""

    ground_coordinates = 1  # The number of leading `qpos` entries that give the ground position.

    def observation(self) -> np.ndarray:
        return _join(self.pose(), self.qvel)

    def outcome(self) -> Outcome:
        reward, info = self.running_reward()
        return reward, False, info

    def pose(self) -> np.ndarray:
        hidden = self.ground_coordinates * self.env._exclude_current_positions_from_observation
        return self.qpos[:, hidden:]

    def running_reward(self) -> tuple[np.ndarray, Arrays]:
        velocity = self.velocity()
        forward, control = self.env._forward_reward_weight * velocity, self.control_reward()
        info = {"x_velocity": velocity, "reward_forward": forward, "reward_ctrl": control}
        return forward + control, info

    def control_reward(self) -> np.ndarray:
        return -self.env._ctrl_cost_weight * _squared_norm(self.ctrl)

    def if_healthy(self, healthy: np.ndarray, contact_cost: np.ndarray | None = None) -> Outcome:
        """Returns (reward, terminated, info), with a survival bonus for the `healthy` robots.

        The others terminate if the task is so configured. `contact_cost`, if given, is subtracted
        from the reward. Both arguments have one entry per robot.
        """
        reward, info = self.running_reward()
        if contact_cost is not None:
            reward, info["reward_contact"] = reward - contact_cost, -contact_cost
        info["reward_survive"] = survival = self.env._healthy_reward * healthy
        return reward + survival, ~healthy & bool(self.env._terminate_when_unhealthy), info


class HalfCheetah(_Runner):
    """Reproduces HalfCheetah-v5."""

    normal_velocity_noise = True


class Swimmer(_Runner):
    """Reproduces Swimmer-v5."""

    ground_coordinates = 2


class Walker2d(_Runner):
    """Reproduces Walker2d-v5."""

    def observation(self) -> np.ndarray:
        return _join(self.pose(), self.qvel.clip(-10, 10))

    def outcome(self) -> Outcome:
        return self.if_healthy(self.healthy())

    def healthy(self) -> np.ndarray:
        """Returns True [B] where the torso's height and angle are within their healthy ranges."""
        high_enough = _between(self.qpos[:, 1], self.env._healthy_z_range)
        return high_enough & _between(self.qpos[:, 2], self.env._healthy_angle_range)


class Hopper(Walker2d):
    """Reproduces Hopper-v5."""

    def healthy(self) -> np.ndarray:
        state = _join(self.qpos[:, 2:], self.qvel)
        return super().healthy() & _between(state, self.env._healthy_state_range).all(axis=1)


class Ant(_Runner):
    """Reproduces Ant-v5."""

    derived_fields = ("xpos",)
    reads_contact_forces = True
    normal_velocity_noise = True
    ground_coordinates = 2

    def position(self) -> np.ndarray:
        return self.sim.xpos[:, self.env.model.body(self.env._main_body).id, 0].copy()

    def observation(self) -> np.ndarray:
        forces = [self._forces()[:, 1:]] if self.env._include_cfrc_ext_in_observation else []
        return _join(self.pose(), self.qvel, *forces)

    def outcome(self) -> Outcome:
        (lowest, highest), height = self.env._healthy_z_range, self.qpos[:, 2]
        finite = np.isfinite(_join(self.qpos, self.qvel)).all(axis=1)
        contact_cost = self.env._contact_cost_weight * _squared_norm(self._forces())
        healthy = finite & (lowest <= height) & (height <= highest)
        return self.if_healthy(healthy, contact_cost)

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
    """Reproduces Humanoid-v5."""

    def position(self) -> np.ndarray:
        mass = self.env.model.body_mass
        return (self.sim.xipos[:, :, 0] * mass).sum(axis=1) / mass.sum()

    def outcome(self) -> Outcome:
        cost = self.contact_cost(self.env._contact_cost_weight, self.env._contact_cost_range)
        healthy = _between(self.qpos[:, 2], self.env._healthy_z_range)
        return self.if_healthy(healthy, cost)


class HumanoidStandup(_HumanoidBody):
    """Reproduces HumanoidStandup-v5."""

    def outcome(self) -> Outcome:
        cost = self.contact_cost(self.env._impact_cost_weight, self.env._impact_cost_range)
        height_reward = self.qpos[:, 2] / self.env.model.opt.timestep
        control = self.control_reward()
        info = {"reward_linup": height_reward, "reward_quadctrl": control, "reward_impact": -cost}
        return 1 + height_reward + control - cost, False, info


class InvertedPendulum(_NoisyStart):
    """Reproduces InvertedPendulum-v5."""

    def observation(self) -> np.ndarray:
        return _join(self.qpos, self.qvel)

    def outcome(self) -> Outcome:
        upright = np.isfinite(self.observation()).all(axis=1) & (np.abs(self.qpos[:, 1]) <= 0.2)
        return upright, ~upright, {"reward_survive": upright}


class InvertedDoublePendulum(_NoisyStart):
    """Reproduces InvertedDoublePendulum-v5."""

    derived_fields = ("site_xpos", "qfrc_constraint")
    normal_velocity_noise = True

    def observation(self) -> np.ndarray:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        clipped = _join(self.qvel, self.sim.qfrc_constraint[:, :1]).clip(-10, 10)
        return _join(cart, np.sin(angles), np.cos(angles), clipped)

    def outcome(self) -> Outcome:
        tip_x, _, tip_height = self.sim.site_xpos[:, 0].T
        fallen = tip_height <= 1
        distance_cost = 0.01 * tip_x**2 + (tip_height - 2) ** 2
        speed_cost = 1e-3 * self.qvel[:, 1] ** 2 + 5e-3 * self.qvel[:, 2] ** 2
        survival = self.env._healthy_reward * ~fallen
        info = {"distance_penalty": -distance_cost, "velocity_penalty": -speed_cost}
        return survival - distance_cost - speed_cost, fallen, info | {"reward_survive": survival}


class _Arm(_Reproduced):
    """A task with a robot arm, whose targets and objects start at rest."""

    derived_fields = ("xpos",)

    def at(self, body: str) -> np.ndarray:
        return self.sim.xpos[:, self.env.model.body(body).id]

    def distance(self, body: str, other: str) -> np.ndarray:
        return np.sqrt(_squared_norm(self.at(body) - self.at(other)))

    def control_reward(self) -> np.ndarray:
        return -self.env._reward_control_weight * _squared_norm(self.ctrl)

    def initial_velocity(self, count: int, at_rest: int, rng: np.random.Generator) -> np.ndarray:
        qvel = self.env.init_qvel + rng.uniform(-0.005, 0.005, (count, self.env.model.nv))
        qvel[:, -at_rest:] = 0
        return qvel


class Reacher(_Arm):
    """Reproduces Reacher-v5."""

    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        qpos = self.env.init_qpos + rng.uniform(-0.1, 0.1, (count, self.env.model.nq))
        qpos[:, -2:] = _points(count, (-0.2, -0.2), (0.2, 0.2), radii=(0, 0.2), rng=rng)
        return qpos, self.initial_velocity(count, at_rest=2, rng=rng)

    def observation(self) -> np.ndarray:
        angles, target = self.qpos[:, :2], self.qpos[:, 2:]
        gap = self.at("fingertip") - self.at("target")
        return _join(np.cos(angles), np.sin(angles), target, self.qvel[:, :2], gap[:, :2])

    def outcome(self) -> Outcome:
        miss = -self.env._reward_dist_weight * self.distance("fingertip", "target")
        control = self.control_reward()
        return miss + control, False, {"reward_dist": miss, "reward_ctrl": control}


class Pusher(_Arm):
    """Reproduces Pusher-v5."""

    def initial_state(self, count: int, rng: np.random.Generator) -> Pair:
        qpos = np.tile(self.env.init_qpos, (count, 1))
        qpos[:, -4:-2] = _points(count, (-0.3, -0.2), (0, 0.2), radii=(0.17, np.inf), rng=rng)
        qpos[:, -2:] = 0
        return qpos, self.initial_velocity(count, at_rest=4, rng=rng)

    def observation(self) -> np.ndarray:
        places = map(self.at, ("tips_arm", "object", "goal"))
        return _join(self.qpos[:, :7], self.qvel[:, :7], *places)

    def outcome(self) -> Outcome:
        miss = -self.env._reward_dist_weight * self.distance("object", "goal")
        reach = -self.env._reward_near_weight * self.distance("object", "tips_arm")
        control = self.control_reward()
        info = {"reward_dist": miss, "reward_near": reach, "reward_ctrl": control}
        return miss + reach + control, False, info


# Each key is the module and name of the gymnasium class that the task reproduces.
TASKS: dict[str, type[_Reproduced]] = {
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


def equivalent_of(env: Any, make_another: Callable[[], Any], spaces: Spaces) -> Any:
    """Returns the batched class that reproduces the gymnasium environment `env`, or None.

    The result is None for a subclass, a wrapped environment, a model with plugins or enable flags
    (which keep extra state), or a class whose results differ from `env`'s in a short trial. The
    trial steps `env`, and builds the class on a second environment from `make_another`.
    """
    module = type(env).__module__.removeprefix("gymnasium.envs.mujoco.")
    task = TASKS.get(f"{module}.{type(env).__name__}")
    if task is None or env.model.nplugin or env.model.opt.enableflags:
        return None
    try:
        if _agree(env, BatchedEnvironments(task(make_another(), 1), spaces), spaces):
            return task
    except (FatalError, LookupError, ValueError):
        pass  # The model lacks something that the batched task reads.
    logger.warning("The batched %s differs from this one, so gymnasium steps it.", task.__name__)
    return None


def _agree(env: Any, batch: BatchedEnvironments, spaces: Spaces) -> bool:
    env.np_random, rng = np.random.default_rng(0), np.random.default_rng(0)
    pairs = [(env.reset()[0], batch.reset(np.arange(1), rng)[0][0])]
    for flat in rng.uniform(-0.3, 0.3, (_TRIAL_STEPS, 1, spaces.action.width)):
        action = spaces.action.for_env(flat)
        theirs, ours = env.step(action[0][0]), batch.step(action)
        pairs += [(theirs[0], ours.observation[0][0]), (theirs[1:3], np.ravel(ours[1:3]))]
    return all(np.allclose(theirs, ours, rtol=1e-5, atol=1e-5) for theirs, ours in pairs)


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
    """Samples points [count, 2] uniformly from the rectangle with corners `low` and `high`.

    Only points whose distance from the origin lies between the two `radii` are kept.
    """
    points = np.empty((0, 2))
    while len(points) < count:
        drawn = rng.uniform(low, high, (count, 2))
        points = np.concatenate([points, drawn[_between(np.hypot(*drawn.T), radii)]])
    return points[:count]
