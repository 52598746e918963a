"""Many copies of one MuJoCo task, stepped in a single call."""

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
    """A batch that notes which fields are in use, so that they can be saved."""

    def __init__(self, model: mujoco.MjModel, count: int, persistent: bool) -> None:
        super().__init__(model, count, nthread=1, persistent=persistent)
        self.derived: Arrays = {}
        self.parameters: Arrays = {}

    def bind(self, name: str) -> np.ndarray:
        array = super().bind(name)
        if not array.flags.writeable and name not in self.derived:
            self.derived[name] = array
            self.forward()  # It would hold zeros until the next step.
        return array

    def expand(self, name: str) -> np.ndarray:
        self.parameters[name] = super().expand(name)
        return self.parameters[name]


class BatchedTask(abc.ABC):
    """A MuJoCo task. A subclass says how episodes start, and what is observed and rewarded.

    Arrays have one row per environment. `sim` is a `mujoco.batch.Batch`; `qpos`, `qvel` and `ctrl`
    are views of its state. Checkpoints hold that state, the model parameters changed through `sim`,
    and the attributes that are arrays, numbers, text or NumPy generators, also in dicts and lists.
    """

    reads_contact_forces = False  # Keeps `contact_forces`, MuJoCo's `cfrc_ext`, up to date.

    def __init__(
        self,
        num_envs: int,
        mjcf: str | os.PathLike | mujoco.MjModel,
        frame_skip: int = 1,
        max_episode_steps: int | None = None,
    ) -> None:
        """`mjcf` is a path, XML text or a model. An action lasts `frame_skip` physics steps."""
        self.model = model = mjcf if isinstance(mjcf, mujoco.MjModel) else _compile(os.fspath(mjcf))
        _skip_idle_stages(model)
        keeps_more_state = model.nplugin or model.opt.enableflags or model.flex_ipc.any()
        persistent = bool(self.reads_contact_forces or keeps_more_state)
        self.sim = Simulations(model, num_envs, persistent)
        self.num_envs, self.frame_skip = num_envs, frame_skip
        self.max_episode_steps, self.dt = max_episode_steps, model.opt.timestep * frame_skip
        self.qpos, self.qvel, self.ctrl = self.sim.qpos, self.sim.qvel, self.sim.ctrl
        self.contact_forces = np.zeros((num_envs, model.nbody * self.reads_contact_forces, 6))
        self.rng = np.random.default_rng(0)  # For noise during episodes. Seeded from the run's.
        limited = model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, model.actuator_ctrlrange, [-np.inf, np.inf]).T
        self.action_space: gymnasium.Space = gymnasium.spaces.Box(np.float32(low), np.float32(high))
        self.camera: dict[str, Any] = {"camera_id": 0} if model.ncam else {}

    @abc.abstractmethod
    def reset(self, ids: np.ndarray, rng: np.random.Generator) -> None:
        """Randomizes the environments `ids`, which have just been put in the model's own pose."""

    def act(self, action: Any) -> None:
        """Sets the controls. An override may go with an `action_space` of its own."""
        self.ctrl[:] = action

    @abc.abstractmethod
    def outcome(self) -> Outcome:
        """The step's reward and termination flag, and optionally a dict of numbers to report."""

    @abc.abstractmethod
    def observation(self) -> Any:
        """An array, or dicts and tuples of arrays. After a step, `outcome` is called first."""

    def after_reset(self, ids: np.ndarray) -> None:  # noqa: B027 - Optional.
        """Called once positions and sensors reflect what `reset` did."""

    def save_state(self) -> Arrays:
        sim = self.sim
        return {
            "physics": sim.state.copy(),
            **{f"derived/{name}": array.copy() for name, array in sim.derived.items()},
            **{f"model/{name}": array.copy() for name, array in sim.parameters.items()},
            **saving.prefixed("task/", attributes.save(self)),
        }

    def load_state(self, state: Arrays) -> None:
        sim = self.sim
        for name, array in saving.under("model/", state).items():
            sim.expand(name)[:] = array
        if sim.parameters:
            sim.set_const()
        sim.state[:] = state["physics"]
        # Not recomputed: they lag the state by one substep.
        derived = [(sim.bind(name), old) for name, old in saving.under("derived/", state).items()]
        for array, old in derived:
            array.flags.writeable = True
            array[:] = old
            array.flags.writeable = False
        attributes.restore(self, saving.under("task/", state))

    def close(self) -> None:  # noqa: B027 - Optional.
        """Frees whatever the subclass opened."""


class BatchedEnvironments:
    """Runs a `BatchedTask`."""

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
                "outcome() must return (reward, terminated) or those and an info dict."
            )
        if isinstance(outcome[0], np.number):  # A Python number is a constant, this an accident.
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
        # mj_step leaves `cfrc_ext` alone, and a sensor added to force it gives other values.
        sim, model, scratch = self.task.sim, self.task.model, self._scratch
        for index, forces in enumerate(self.task.contact_forces):
            sim.get_data(index, scratch)
            mujoco.mj_rnePostConstraint(model, scratch)
            forces[:] = scratch.cfrc_ext


def start_episodes(task: BatchedTask, ids: np.ndarray, rng: np.random.Generator) -> None:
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
    """Turns off two searches that only pay in large scenes. A small robot gains about 5%."""
    if model.ntree == 1:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    # This one can reorder contacts, which only a solver that converges does not notice.
    if model.ngeom <= 16 and model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE


def _stop_profiling() -> None:
    """Clears MuJoCo's timer callback, which the Python bindings set with each new `MjData`.

    Timing the engine's stages takes a quarter of a small model's step, and changes no result.
    `set_mjcb_time(None)` only puts the bindings' own timer back.
    """
    engine = ctypes.CDLL(f"libmujoco.so.{mujoco.mj_versionString()}")  # Already loaded.
    ctypes.c_void_p.in_dll(engine, "mjcb_time").value = None
