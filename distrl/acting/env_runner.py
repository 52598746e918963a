"""Steps a group of environments through successive episodes, and records their statistics."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from distrl.core.environment import DIVERGED, Arrays, Step, Task
from distrl.core.spaces import Box, Discrete, Leaves
from distrl.errors import FatalError


class Episode(NamedTuple):
    """One finished episode, with its environment's index, undiscounted return and length."""

    env: int
    last_step: int  # The index, in [0, T), of the episode's last step within its `EpisodeStats`.
    total_reward: float
    length: int


class EpisodeStats(NamedTuple):
    """The finished episodes and the `info` values from T steps of B environments."""

    steps: int
    episodes: list[Episode]  # The episodes that ended during these steps.
    info: Arrays  # Each [T, B], with NaN where an environment gave none.

    def final_info(self) -> Arrays:
        """Returns each `info` entry at the last steps of the N finished episodes, as [N]."""
        ends = [each.last_step for each in self.episodes], [each.env for each in self.episodes]
        return {name: values[ends] for name, values in self.info.items()}

    def without_diverged(self) -> "EpisodeStats":
        """Drops episodes that a diverged simulation cut short, as their returns are incomplete."""
        if DIVERGED not in self.info:
            return self
        whole = [x for x in self.episodes if self.info[DIVERGED][x.last_step, x.env] != 1]
        return self._replace(episodes=whole)


class _FullPrecisionBox(Box):
    """A `Box` that keeps the environment's own dtype, with no conversion to float32."""

    @property
    def dtype(self) -> np.dtype:
        return self.low.dtype


class EnvRunner:
    """Steps B environments together, and resets each one when its episode ends.

    It enforces time limits and records returns and lengths. It raises `FatalError` on a NaN or
    infinite observation or reward, and on a discrete observation outside its space.
    """

    def __init__(
        self, task: Task, indices: range, tick: Callable[[], None], state_spec: Iterable[Any] = ()
    ) -> None:
        """Makes the environments that have the given `indices` within the run.

        `tick` is called after each step as a sign of life. `state_spec` describes the policy's
        recurrent state for one environment.
        """
        self._task, self._tick, self.count = task, tick, len(indices)
        self._envs = task.make(indices, tick)
        self._inputs = task.spaces.inputs
        if task.keeps_precision:
            self._inputs = tuple(
                _FullPrecisionBox(x.low, x.high) if isinstance(x, Box) else x for x in self._inputs
            )
        self._feedback_at_start = task.spaces.feedback(task.spaces.no_action, 0)
        self._floats = [i for i, leaf in enumerate(self._inputs) if leaf.dtype.kind == "f"]
        self._choices = [
            (index, leaf)
            for index, leaf in enumerate(task.spaces.observation.leaves)
            if isinstance(leaf, Discrete) and index != task.spaces.mask
        ]
        self.max_steps = task.max_episode_steps
        # The policy acts on these next: `Spaces.inputs` and its recurrent state, each [B, ...].
        self.observation = tuple(self._zeros(leaf.shape, leaf.dtype) for leaf in self._inputs)
        self.memory = tuple(self._zeros(s.shape, s.dtype.as_numpy_dtype) for s in state_spec)
        self.just_ended = np.empty(0, int)  # The environments whose episode the last step ended.
        self._returns, self._lengths = self._zeros((), float), self._zeros((), np.int64)
        self._ages = self._zeros((), np.int64)  # Steps since reset, across any soft horizons.
        self._finished: list[Episode] = []
        self._infos: list[Arrays] = []

    def start(self, rng: np.random.Generator) -> None:
        """Reseeds and resets every environment, and clears the policy's state and statistics."""
        self._returns[:] = self._lengths[:] = 0
        for part in self.memory:
            part[:] = 0
        self._reset(np.arange(self.count), rng, reseed=True)
        self.take_stats()

    def step(self, action: Leaves, rng: np.random.Generator) -> Step:
        """Applies `action`, arrays [B, ...] for B environments, and resets those that finish.

        Returns the step as it was before any reset, with an observation array for each of
        `Spaces.inputs`. The observation to act on next is `self.observation`. Resets draw on `rng`.
        """
        task = self._task
        taken = tuple(map(np.copy, action)) if task.spaces.previous_action else ()
        step = self._envs.step(action)  # This may modify `action` in place, hence the copy.
        self._tick()
        observation, reward, terminated, truncated, info = step
        if self._feedback_at_start:
            observation += tuple(map(np.copy, task.spaces.feedback(taken, reward)))
        pairs = zip(self._inputs, observation, strict=True)
        observation = tuple([leaf.read(values) for leaf, values in pairs])
        if DIVERGED in info:
            self._truncate_diverged(step._replace(observation=observation), info[DIVERGED] == 1)
        self._returns += self._finite(reward, "reward", "step")
        self._lengths += 1
        self._ages += 1
        self.observation = observation
        self._check_observation("step", terminated)

        if self.max_steps:
            truncated = truncated | (self._ages >= self.max_steps)
        over = self.just_ended = (terminated | truncated).nonzero()[0]
        if task.soft_horizon:
            truncated = truncated | (self._lengths >= task.soft_horizon)
            self.just_ended = (terminated | truncated).nonzero()[0]
        if len(self.just_ended):
            self._record_episodes(self.just_ended)
        if len(over):
            self.observation = tuple([part.copy() for part in observation])
            self._reset(over, rng)
        self._infos.append(info)
        return Step(observation, reward, terminated, truncated, info)

    @property
    def oldest_age(self) -> int:
        """The most steps that any environment has taken since its last reset."""
        return int(self._ages.max())

    def take_stats(self) -> EpisodeStats:
        """Returns and clears the statistics gathered since the previous call or `start`."""
        infos, finished, self._infos, self._finished = self._infos, self._finished, [], []
        missing = np.full(self.count, np.nan)
        names = set().union(*infos)
        info = {
            name: np.array([each.get(name, missing) for each in infos], float) for name in names
        }
        return EpisodeStats(len(infos), finished, info)

    def save(self) -> Arrays:
        """Returns the state for `restore`, or an empty dict if the environments cannot be saved."""
        state = self._envs.save()
        return state and state | {
            name: array.copy() for name, array in self._state_arrays().items()
        }

    def restore(self, state: Arrays) -> list[str]:
        """Loads a state from `save`, and returns any reasons why it may not continue exactly."""
        own = self._state_arrays()
        reasons = self._envs.restore({name: x for name, x in state.items() if name not in own})
        for name, array in own.items():
            array[:] = state[name]
        return reasons or []

    def render(self) -> np.ndarray:
        """Returns an image of the first environment, as uint8 [height, width, 3]."""
        return self._envs.render()

    def close(self) -> None:
        """Closes the environments."""
        self._envs.close()

    def _state_arrays(self) -> Arrays:
        arrays = {"returns": self._returns, "lengths": self._lengths, "age": self._ages}
        # Existing checkpoints store the first leaf as "observation", with no index.
        arrays |= {f"observation{i or ''}": part for i, part in enumerate(self.observation)}
        return arrays | {f"memory_{i}": part for i, part in enumerate(self.memory)}

    def _zeros(self, shape: Iterable[int], dtype: Any) -> np.ndarray:
        return np.zeros((self.count, *shape), dtype)

    def _truncate_diverged(self, step: Step, rows: np.ndarray) -> None:
        """Edits `step` to truncate the episodes whose simulation diverged, where `rows` is True.

        They keep their previous observation and get zero reward.
        """
        for part, before in zip(step.observation, self.observation, strict=True):
            part[rows] = before[rows]
        step.reward[rows], step.terminated[rows], step.truncated[rows] = 0, False, True
        for name, values in step.info.items():
            values[rows] = 1 if name == DIVERGED else np.nan

    def _record_episodes(self, ids: np.ndarray) -> None:
        for i in ids.tolist():
            score = (float(self._returns[i]), int(self._lengths[i]))
            self._finished.append(Episode(i, len(self._infos), *score))
        self._returns[ids] = self._lengths[ids] = 0

    def _reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> None:
        self._ages[ids] = 0
        observed = zip(self._inputs, self._envs.reset(ids, rng, reseed), strict=False)
        first = (*(leaf.read(values) for leaf, values in observed), *self._feedback_at_start)
        for part, rows in zip(self.observation, first, strict=True):
            part[ids] = rows
        self._check_observation("reset")

    def _check_observation(self, call: str, terminated: np.ndarray | None = None) -> None:
        """Raises `FatalError` on a non-finite observation or an out-of-range discrete one.

        A discrete value may be out of range where the episode has `terminated`, as nothing reads
        it. `call` is "step" or "reset", for the message.
        """
        for index in self._floats:
            self._finite(self.observation[index], "observation", call, index)
        for index, leaf in self._choices:
            outside = (self.observation[index] < leaf.low) | (self.observation[index] > leaf.high)
            if terminated is not None:
                outside[terminated] = False
            if np.count_nonzero(outside):
                env, *at = np.argwhere(outside)[0].tolist()
                name = self._task.spaces.observation.names("observation")[index]
                raise FatalError(
                    f"{self._task.name} returned a choice outside its space from {call}(): "
                    f"{name}{at or ''} is {self.observation[index][env, *at]}, and its range is "
                    f"{leaf.low[*at]} to {leaf.high[*at]}."
                )

    def _finite(self, values: np.ndarray, what: str, call: str, leaf: int = -1) -> np.ndarray:
        if np.count_nonzero(np.isfinite(values)) == values.size:  # Twice as fast as `all`.
            return values
        env, *index = np.argwhere(~np.isfinite(values))[0].tolist()
        paths = self._task.spaces.observation.paths
        keys = "".join(f"[{key!r}]" for key in (paths[leaf] if 0 <= leaf < len(paths) else ()))
        raise FatalError(
            f"{self._task.name} returned a NaN or infinite {what} from {call}(): "
            f"{what}{keys}{index or ''} is {values[(env, *index)]} after {self._ages[env]} steps "
            "of an episode."
        )
