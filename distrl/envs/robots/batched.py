"""Steps many copies of one MuJoCo task in a single call."""

import abc
import ctypes
import os
from typing import Any

import gymnasium
import mujoco
import mujoco.batch
import numpy as np

from distrl.core.environment import Arrays, Step
from distrl.core.spaces import Leaves, Spaces
from distrl.envs import conversion, rendering, saving
from distrl.envs.robots import attributes, divergence
from distrl.envs.robots.robot_state import RobotState
from distrl.errors import FatalError

type Outcome = tuple[Any, ...]  # (reward, terminated) or (reward, terminated, info)


class Simulations(mujoco.batch.Batch):
    """A MuJoCo batch that records which fields a task uses, so that checkpoints can hold them."""

    def __init__(self, model: mujoco.MjModel, count: int, persistent: bool) -> None:
        super().__init__(model, count, nthread=1, persistent=persistent)
        self.derived: Arrays = {}
        self.parameters: Arrays = {}

    def bind(self, name: str) -> np.ndarray:
        """Returns the `MjData` field `name` of all B simulations, as a live array [B, ...].

        A field that MuJoCo computes from the state is also listed in `derived`, for checkpoints.
        """
        array = super().bind(name)
        if not array.flags.writeable and name not in self.derived:
            self.derived[name] = array
            self.forward()  # Otherwise the field would hold zeros until the next step.
        return array

    def expand(self, name: str) -> np.ndarray:
        """Gives each simulation its own model parameter `name`, and returns it as [B, ...]."""
        self.parameters[name] = super().expand(name)
        return self.parameters[name]


class BatchedTask(abc.ABC):
    """The base class for MuJoCo tasks that simulate B environments at once.

    A subclass defines how episodes start, and what is observed and rewarded. Arrays have one row
    per environment. `sim` is a `mujoco.batch.Batch`, and `qpos`, `qvel` and `ctrl` are views of its
    state.

    Checkpoints hold that state, the model parameters changed through `sim`, and all attributes that
    are arrays, numbers, strings or NumPy generators, including those inside dicts and lists.
    """

    reads_contact_forces = False  # If True, each step updates `contact_forces` (`cfrc_ext`).

    def __init__(
        self,
        num_envs: int,
        mjcf: str | os.PathLike | mujoco.MjModel,
        frame_skip: int = 1,
        max_episode_steps: int | None = None,
    ) -> None:
        """Makes `num_envs` simulations of `mjcf`, a MuJoCo model or its XML file path or text.

        An action lasts `frame_skip` physics steps. Episodes are truncated after `max_episode_steps`
        actions, or never if that is None.
        """
        self.model = model = mjcf if isinstance(mjcf, mujoco.MjModel) else _compile(os.fspath(mjcf))
        _skip_idle_stages(model)
        keeps_more_state = model.nplugin or model.opt.enableflags or model.flex_ipc.any()
        persistent = bool(self.reads_contact_forces or keeps_more_state)
        self.sim = Simulations(model, num_envs, persistent)
        self.num_envs, self.frame_skip = num_envs, frame_skip
        self.max_episode_steps, self.dt = max_episode_steps, model.opt.timestep * frame_skip
        self.qpos, self.qvel, self.ctrl = self.sim.qpos, self.sim.qvel, self.sim.ctrl
        self.contact_forces = np.zeros((num_envs, model.nbody * self.reads_contact_forces, 6))
        self.rng = np.random.default_rng(0)  # For noise within episodes. The run's seed sets it.
        limited = model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, model.actuator_ctrlrange, [-np.inf, np.inf]).T
        self.action_space: gymnasium.Space = gymnasium.spaces.Box(np.float32(low), np.float32(high))
        self.camera: dict[str, Any] = {"camera_id": 0} if model.ncam else {}

    @abc.abstractmethod
    def reset(self, ids: np.ndarray, rng: np.random.Generator) -> None:
        """Randomizes the environments `ids`, which have just been put in the default pose."""

    def act(self, action: Any) -> None:
        """Sets `ctrl` from `action` [environments, actuators], before the physics steps.

        A subclass that overrides this may set its own `action_space`.
        """
        self.ctrl[:] = action

    @abc.abstractmethod
    def outcome(self) -> Outcome:
        """Returns the step's reward [B], terminated [B] and optionally a dict of metrics [B]."""

    @abc.abstractmethod
    def observation(self) -> Any:
        """Returns an array [B, ...], or dicts and tuples of such arrays.

        After a step, `outcome` is called before this method.
        """

    def after_reset(self, ids: np.ndarray) -> None:  # noqa: B027 - Optional.
        """Runs after `reset`, once derived positions and sensors are up to date for `ids`."""

    def save_state(self) -> Arrays:
        """Returns copies of the physics state, changed model parameters and attributes.

        Extend this and `load_state` if the task has state of other types.
        """
        sim = self.sim
        return {
            "physics": sim.state.copy(),
            **{f"derived/{name}": array.copy() for name, array in sim.derived.items()},
            **{f"model/{name}": array.copy() for name, array in sim.parameters.items()},
            **saving.prefixed("task/", attributes.save(self)),
        }

    def load_state(self, state: Arrays) -> None:
        """Restores what `save_state` returned."""
        sim = self.sim
        for name, array in saving.under("model/", state).items():
            sim.expand(name)[:] = array
        if sim.parameters:
            sim.set_const()
        sim.state[:] = state["physics"]
        # Derived fields lag the state by one physics step, so they cannot be recomputed from it.
        derived = [(sim.bind(name), old) for name, old in saving.under("derived/", state).items()]
        for array, old in derived:
            array.flags.writeable = True
            array[:] = old
            array.flags.writeable = False
        attributes.restore(self, saving.under("task/", state))

    def close(self) -> None:  # noqa: B027 - Optional.
        """Releases any resources that the subclass opened."""


class BatchedEnvironments:
    """Implements `Environments` for a `BatchedTask`."""

    def __init__(self, task: BatchedTask, spaces: Spaces) -> None:
        self.task, self._spaces = task, spaces
        self._scratch = mujoco.MjData(task.model)
        self._camera: rendering.Camera | None = None
        self._state = RobotState(task, BatchedTask.save_state(task))
        self._warnings = task.sim.warning[:, divergence.WARNINGS, 1]
        _stop_profiling()

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        if reseed:
            self.task.rng = np.random.Generator(rng.bit_generator.jumped())  # type: ignore[attr-defined]
        start_episodes(self.task, ids, rng)
        return tuple([leaf[ids] for leaf in self._observation()])

    def step(self, action: Leaves) -> Step:
        task, count = self.task, self.task.num_envs
        task.act(self._spaces.action.unflatten(action))
        task.sim.step(nstep=task.frame_skip)
        if task.reads_contact_forces:
            self._compute_contact_forces()
        outcome = task.outcome()
        if not isinstance(outcome, tuple) or len(outcome) not in (2, 3):
            raise FatalError(
                "outcome() must return (reward, terminated) or (reward, terminated, info)."
            )
        # A Python number is a deliberate constant. A NumPy scalar is probably a sum over all axes.
        if isinstance(outcome[0], np.number):
            raise FatalError("outcome() gave one reward for all robots. Is an axis=1 missing?")
        info = outcome[2] if len(outcome) == 3 else {}
        return Step(
            self._observation(),
            conversion.column(outcome[0], count, np.float64, "reward"),
            conversion.column(outcome[1], count, np.bool_, "terminated"),
            np.zeros(count, bool),
            conversion.robots_info(info, count) | divergence.info_of(self._warnings),
        )

    def save(self) -> Arrays:
        return self._state.save()

    def restore(self, state: Arrays) -> list[str]:
        return self._state.restore(state)

    def render(self) -> np.ndarray:
        self._camera = self._camera or rendering.Camera(self.task.sim, self.task.camera)
        return self._camera.frame()

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self.task.close()

    def _observation(self) -> Leaves:
        task = self.task
        return conversion.copied(self._spaces.observation, task.observation(), task.num_envs)

    def _compute_contact_forces(self) -> None:
        # mj_step does not update `cfrc_ext`. Adding a sensor to make it do so gives other values.
        sim, model, scratch = self.task.sim, self.task.model, self._scratch
        for index, forces in enumerate(self.task.contact_forces):
            sim.get_data(index, scratch)
            mujoco.mj_rnePostConstraint(model, scratch)
            forces[:] = scratch.cfrc_ext


def start_episodes(task: BatchedTask, ids: np.ndarray, rng: np.random.Generator) -> None:
    """Resets the environments `ids` of `task`, and recomputes their derived fields."""
    sim = task.sim
    sim.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
    task.reset(ids, rng)
    if sim.parameters:
        sim.set_const(ids)
    if sim.derived:
        sim.forward(ids)
    task.contact_forces[ids] = 0
    task.after_reset(ids)


def _compile(mjcf: str) -> mujoco.MjModel:
    is_text = "<" in mjcf
    try:
        return (mujoco.MjModel.from_xml_string if is_text else mujoco.MjModel.from_xml_path)(mjcf)
    except ValueError as error:
        reason = " ".join(str(error).split())
        raise FatalError(
            f"MuJoCo cannot load {'the MJCF' if is_text else mjcf}: {reason}"
        ) from None


def _skip_idle_stages(model: mujoco.MjModel) -> None:
    """Disables island discovery and the collision midphase, which help only in large scenes.

    A small robot then steps about 5% faster.
    """
    if model.ntree == 1:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    # Skipping the midphase can reorder contacts, which is harmless only if the solver converges.
    if model.ngeom <= 16 and model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE


def _stop_profiling() -> None:
    """Clears MuJoCo's timer callback, which the Python bindings set with each new `MjData`.

    Timing the engine's stages takes a quarter of a small model's step, and changes no result.
    `set_mjcb_time(None)` only puts the bindings' own timer back.
    """
    engine = ctypes.CDLL(f"libmujoco.so.{mujoco.mj_versionString()}")  # Already loaded.
    ctypes.c_void_p.in_dll(engine, "mjcb_time").value = None
