"""Runs gymnasium vector environments in any of their autoreset modes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from distrl.core.environment import Arrays, Step
from distrl.core.spaces import MASK, Leaves, Spaces
from distrl.envs import conversion, rendering, saving
from distrl.envs.adapters import masks
from distrl.envs.robots import divergence
from distrl.errors import FatalError


class VectorEnvironments:
    """Implements `Environments` for a gymnasium `VectorEnv` of B environments.

    Finished environments are reset through `options["reset_mask"]`, so no env step is spent on an
    automatic reset.
    """

    def __init__(self, env: Any, spaces: Spaces, tick: Callable[[], None]) -> None:
        self._env, self._spaces, self._tick, self._count = env, spaces, tick, env.num_envs
        self._same_step = _autoreset_mode(env) == AutoresetMode.SAME_STEP
        self._fresh = np.zeros(self._count, bool)  # True where the last step autoreset.
        self._latest: Leaves = ()
        self._info: dict[str, Any] = {}
        self._divergence = divergence.Watch(getattr(env.unwrapped, "envs", ()))

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        wanted = np.zeros(self._count, bool)
        wanted[ids] = reseed | ~self._fresh[ids]
        self._fresh[ids] = False
        if wanted.all():
            seed = int(rng.integers(2**31 - self._count)) if reseed else None
            observation, self._info = conversion.reset(self._env, seed=seed)
            self._latest = self._leaves(observation)
        elif wanted.any():
            self._reset_some(wanted)
        self._tick()
        return tuple([leaf[ids] for leaf in self._latest])

    def step(self, action: Leaves) -> Step:
        result, count = self._env.step(self._spaces.action.unflatten(action)), self._count
        if len(result) != 5:
            raise FatalError(conversion.OLD_STEP)
        self._tick()
        self._latest, self._info = self._leaves(result[0]), result[4]
        step = Step(
            tuple([leaf.copy() for leaf in self._latest]),
            conversion.column(result[1], count, np.float64, "reward"),
            conversion.column(result[2], count, np.bool_, "terminated"),
            conversion.column(result[3], count, np.bool_, "truncated"),
            dict(conversion.batched_info(self._info, count)) | self._divergence.info(),
        )
        if self._same_step:
            self._fresh = step.terminated | step.truncated
            if self._fresh.any():
                self._put_back_ends(step)
        return step

    def require_partial_resets(self) -> None:
        """Tries to reset only one environment, and raises `FatalError` if that is unsupported.

        The error names the class, and comes before training starts.
        """
        rng = np.random.default_rng(0)
        self.reset(np.arange(self._count), rng, reseed=True)
        try:
            self.reset(np.arange(1), rng)
        except (ValueError, AssertionError, NotImplementedError, LookupError) as error:
            raise FatalError(
                f"{type(self._env).__name__} cannot reset only some environments, as distrl asks "
                f'with options["reset_mask"]: {error!r}'
            ) from None

    def masks_in_info(self, ids: np.ndarray) -> list[Any]:
        """Returns the action mask in the latest info of each environment in `ids`, or None."""
        given = self._info.get(f"_{MASK}", [MASK in self._info] * self._count)
        return [self._info[MASK][index] if given[index] else None for index in ids]

    def masks_by_method(self, ids: np.ndarray) -> list[Any]:
        """Returns the result of `action_masks()` for each of the environments `ids`."""
        env = self._env
        rows = (
            env.action_masks() if hasattr(env, masks.METHOD) else env.unwrapped.call(masks.METHOD)
        )
        return [rows[index] for index in ids]

    @staticmethod
    def has_mask_method(env: Any) -> bool:
        """Returns True if `env`, or every environment inside it, has `action_masks()`."""
        of_gymnasium = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        return hasattr(env, masks.METHOD) or (
            of_gymnasium and all(env.unwrapped.call("has_wrapper_attr", masks.METHOD))
        )

    def save(self) -> Arrays:
        return saving.save([self._env])

    def restore(self, state: Arrays) -> None:
        saving.restore([self._env], state)

    def render(self) -> np.ndarray:
        frames = self._env.render()
        return rendering.checked(None if frames is None else frames[0])

    def close(self) -> None:
        self._env.close()

    def _leaves(self, observation: Any) -> Leaves:
        return conversion.copied(self._spaces.observation, observation, self._count)

    def _reset_some(self, wanted: np.ndarray) -> None:
        kept, before = ~wanted, self._latest
        old_masks = self.masks_in_info(np.flatnonzero(kept)) if self._same_step else []
        observation, self._info = conversion.reset(self._env, options={"reset_mask": wanted})
        self._latest = self._leaves(observation)
        # Environments that autoreset gave their masks in the step's info, so carry those over.
        for index, mask in zip(np.flatnonzero(kept), old_masks, strict=False):
            if mask is not None:
                self._info[MASK][index] = mask
                self._info.pop(f"_{MASK}", None)
        for old, new in zip(before, self._latest, strict=False):
            if old[kept].tobytes() != new[kept].astype(old.dtype, copy=False).tobytes():
                raise FatalError(
                    f"{type(self._env).__name__} must reset only the environments in "
                    'options["reset_mask"], and return the others\' observations unchanged.'
                )

    def _put_back_ends(self, step: Step) -> None:
        """Writes the final observation and info of each finished episode into `step`.

        In SAME_STEP mode, the environment returns those of the next episode in their place.
        """
        if "final_obs" not in self._info:
            raise FatalError('In SAME_STEP mode, info must hold "final_obs" when an episode ends.')
        ids, final = np.flatnonzero(self._fresh), self._info["final_obs"]
        if isinstance(final, dict):
            ends = tuple([leaf[ids] for leaf in self._leaves(final)])
        else:
            ends = conversion.stacked(self._spaces.observation, [final[index] for index in ids])
        for leaf, end in zip(step.observation, ends, strict=True):
            leaf[ids] = end
        if "final_info" in self._info:
            for column in step.info.values():
                column[ids] = np.nan
            for key, column in conversion.batched_info(self._info["final_info"], self._count):
                step.info.setdefault(key, np.full(self._count, np.nan))[ids] = column[ids]


def _autoreset_mode(env: Any) -> AutoresetMode:
    inner, name = env.unwrapped, type(env.unwrapped).__name__
    if type(env) is SyncVectorEnv:
        # In SAME_STEP mode, SyncVectorEnv loses a final observation whose array is reused.
        env.autoreset_mode = AutoresetMode.DISABLED
    # Prefer the attribute, because gymnasium's classes may share metadata between instances.
    declared = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if declared is None:
        raise FatalError(f'{name} must say how it resets, in metadata["autoreset_mode"].')
    mode = AutoresetMode(declared)
    if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and mode == mode.NEXT_STEP:
        raise FatalError(
            "AsyncVectorEnv with shared_memory=False would reset twice in NEXT_STEP mode. Give it "
            "autoreset_mode=AutoresetMode.DISABLED."
        )
    return mode
