"""Many copies of one MuJoCo task, stepped in a single call."""

import abc
import ctypes
from typing import Any

import mujoco
import mujoco.batch
import numpy as np

from distrl.core.environment import Arrays, Step


class BatchedTask(abc.ABC):
    """Physics, time limit and saved state. A subclass says what is observed and rewarded.

    The model and every constant come from `env`, a gymnasium `MujocoEnv` that is never stepped.
    Arrays have one row per environment.
    """

    derived_fields: tuple[str, ...] = ()  # MjData fields read, besides the state.
    reads_contact_forces = False

    def __init__(self, env: Any, num_envs: int) -> None:
        self.env = env
        _skip_idle_stages(env.model)
        self.sim = mujoco.batch.Batch(
            env.model, num_envs, nthread=1, persistent=self.reads_contact_forces
        )
        for field in self.derived_fields:
            self.sim.bind(field)
        self.qpos, self.qvel, self.ctrl = self.sim.qpos, self.sim.qvel, self.sim.ctrl
        self.contact_forces = np.zeros((num_envs, env.model.nbody, 6))
        self._dt = env.dt
        self._never = np.zeros(num_envs, bool)
        self._scratch = mujoco.MjData(env.model)
        # Saved, not recomputed: derived positions lag the state by one substep.
        self._position = np.zeros(num_envs)
        _stop_profiling()

    @abc.abstractmethod
    def initial_state(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random `qpos` and `qvel` for `count` new episodes."""

    @abc.abstractmethod
    def observation(self) -> np.ndarray: ...

    @abc.abstractmethod
    def outcome(self, velocity: np.ndarray) -> tuple[np.ndarray, np.ndarray | bool]:
        """The reward and the termination flag of the step just taken.

        `velocity` is the rate at which `position` changed over that step.
        """

    def position(self) -> np.ndarray:
        """How far each robot has come."""
        return self.qpos[:, 0].copy()

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> np.ndarray:
        self.sim.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.qpos[ids], self.qvel[ids] = self.initial_state(len(ids), rng)
        if self.derived_fields:
            self.sim.forward(ids)
        self.contact_forces[ids] = 0
        self._position[ids] = self.position()[ids]
        return (self.observation()[ids],)

    def step(self, action: np.ndarray) -> Step:
        self.ctrl[:] = action[0]
        self.sim.step(nstep=self.env.frame_skip)
        if self.reads_contact_forces:
            self._compute_contact_forces()
        before, self._position = self._position, self.position()
        reward, terminated = self.outcome((self._position - before) / self._dt)
        return Step((self.observation(),), reward, terminated | self._never, self._never.copy(), {})

    def save(self) -> Arrays:
        state = {"physics": self.sim.state, "position": self._position}
        return {name: array.copy() for name, array in state.items()}

    def restore(self, state: Arrays) -> None:
        self.sim.state[:] = state["physics"]
        self._position[:] = state["position"]

    def close(self) -> None:
        self.env.close()

    def _compute_contact_forces(self) -> None:
        # mj_step leaves `cfrc_ext` alone, and a sensor added to force it gives other values.
        for index, forces in enumerate(self.contact_forces):
            self.sim.get_data(index, self._scratch)
            mujoco.mj_rnePostConstraint(self.env.model, self._scratch)
            forces[:] = self._scratch.cfrc_ext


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
