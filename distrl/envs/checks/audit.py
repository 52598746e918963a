"""Collects the ways in which an environment violates its API, for `distrl check`."""

import contextlib
import dataclasses
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from distrl.config.env_config import EnvConfig
from distrl.core.environment import DIVERGED, Environments, Step, Task
from distrl.core.spaces import MASK, ActionSpace, Discrete, Leaf, Leaves, Space, Spaces
from distrl.envs import conversion, loading
from distrl.envs.adapters import atari, masks, py_environment
from distrl.envs.adapters.stock import per_env, unwrapped_limit
from distrl.envs.checks import wrappers
from distrl.envs.checks.random_play import RandomPlay, random_action
from distrl.envs.factory import EnvConstructor
from distrl.errors import FatalError

_MAX_STEPS, _MAX_SECS = 1000, 2.0  # Limits on the length of the random play.
_RAW_STEPS = 5


@dataclasses.dataclass
class Report:
    """The findings of an audit. A field is None if a violation prevented its measurement."""

    task: Task | None = None
    steps_per_sec: float | None = None
    env_steps: int = 0
    episodes: int = 0
    exact_resume: bool | None = None
    not_exact_because: list[str] = dataclasses.field(default_factory=list)
    info_keys: set[str] = dataclasses.field(default_factory=set)
    violations: dict[str, str] = dataclasses.field(default_factory=dict)  # Messages by kind.

    def add(self, text: str, kind: str = "") -> None:
        """Records a violation, unless one of the same `kind` (by default, the text) is recorded."""
        self.violations.setdefault(kind or text, text)

    @contextlib.contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Records an exception raised in the block as a violation, and suppresses it."""
        try:
            yield
        except FatalError as error:
            self.add(str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"in {frame.name} at {frame.filename}:{frame.lineno}"
            self.add(f"{type(error).__name__} was raised {place}: {error}", place)


def audit(config: EnvConfig, count: int, seed: int, tick: Callable[[], None]) -> Report:
    """Plays random actions in `count` environments, and reports violations, speed and resumability.

    `tick` is called after each piece of work, to show a watchdog that the environment has not hung.
    """
    report, source = Report(), loading.resolve(config.env_name)
    if not (
        isinstance(source, gymnasium.envs.registration.EnvSpec) and atari.is_game(source, config)
    ):
        factory = EnvConstructor(source, config, render=False)
        with report.noting_errors():
            _examine_calls(factory, config, report, tick)
    with report.noting_errors():
        report.task = task = loading.load(config)
        tick()
        if task.normalizing_wrapper:
            report.add(wrappers.refusal_message(task.normalizing_wrapper, task.name))
        _examine_runs(task, count, seed, report, tick)
    if report.task and config.eval_env_kwargs:
        with report.noting_errors():
            if str(loading.load(config.for_evaluation()).spaces) != str(report.task.spaces):
                report.add("--eval_env_kwargs changes the spaces, which must be those of training.")
    return report


def _examine_calls(
    factory: EnvConstructor, config: EnvConfig, report: Report, tick: Callable[[], None]
) -> None:
    """Calls `reset` and `step` of single environments, and adds their API faults to `report`.

    Direct calls find every fault, where a training run would stop at the first. `tick` tells a
    watchdog that the environment has not hung.
    """
    if factory.takes_count:
        return
    made = factory(range(1))
    if not (isinstance(made, gymnasium.Env) or py_environment.is_py_environment(made)):
        return
    with contextlib.closing(unwrapped_limit(made, config)[0]) as env:
        spaces = conversion.spaces_of(env.observation_space, env.action_space)
        first, _ = _examine_reset(env, spaces.observation, report)
        tick()
        with contextlib.closing(unwrapped_limit(factory(range(1, 2)), config)[0]) as other:
            before = repr(first)
            _examine_steps(other, spaces, report, tick)
            if repr(first) != before:
                report.add("Two environments share one observation array. Give each its own.")


def _examine_reset(env: Any, space: Space, report: Report) -> tuple[Any, Any]:
    with report.noting_errors():
        conversion.reset(env, seed=0)
    result = env.reset()
    has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    observation, info = result if has_info else (result, {})
    _examine_raw(observation, space, report)
    return observation, info


def _mask_of(env: Any, observation: Any, info: Any, actions: ActionSpace) -> np.ndarray | None:
    size = actions.options.sum()
    for holder in (observation, info):
        if size and isinstance(holder, dict) and MASK in holder:
            return masks.flat(holder[MASK], actions)
    if size and env.has_wrapper_attr(masks.METHOD):
        return masks.flat(env.get_wrapper_attr(masks.METHOD)(), actions)
    return None


def _examine_steps(env: Any, spaces: Spaces, report: Report, tick: Callable[[], None]) -> None:
    rng = np.random.default_rng(0)
    observation, info = _examine_reset(env, spaces.observation, report)
    for _ in range(_RAW_STEPS):
        mask = _mask_of(env, observation, info, spaces.action)
        (action,) = per_env(spaces.action.unflatten(random_action(spaces, mask, 1, rng)))
        result = env.step(action)
        tick()
        if not isinstance(result, tuple) or len(result) != 5:
            report.add(conversion.OLD_STEP)
        if not isinstance(result, tuple) or len(result) < 4:
            return
        observation, reward, *flags, info = result
        _examine_raw(observation, spaces.observation, report)
        if np.shape(reward) or np.asarray(reward).dtype.kind not in "fiub":
            report.add(f"step() must return one number as reward, not {reward!r}.", "reward")
        if not all(np.asarray(flag).dtype == bool and not np.shape(flag) for flag in flags):
            report.add(f"terminated and truncated must be booleans, not {flags}.", "flags")
        if not isinstance(info, dict):
            report.add(f"info must be a dict, not a {type(info).__name__}.")
        elif mask is None and MASK in info and len(spaces.action.options):
            report.add(f"step() gives info[{MASK!r}] and reset() does not, so it would be ignored.")
        if any(map(np.any, flags)):
            return


def _examine_raw(observation: Any, space: Space, report: Report) -> None:
    for path, name, leaf in zip(space.paths, space.names("observation"), space.leaves, strict=True):
        with report.noting_errors():
            _examine_leaf(name, leaf, conversion.stacked_leaf(path, leaf, [observation]), report)


def _examine_leaf(name: str, leaf: Leaf, values: np.ndarray, report: Report) -> None:
    declared, found = leaf.low.dtype, values.dtype
    if not (found.kind in "iub" if isinstance(leaf, Discrete) else np.can_cast(found, declared)):
        report.add(f"{name} has the dtype {found}, but its space has {declared}.", f"{name} dtype")
    if not np.isfinite(values).all():
        report.add(f"{name} holds a NaN or an infinity.")
    elif declared.kind == "f":
        values = values.astype(declared)
    if (outside := (values < leaf.low) | (values > leaf.high)).any():
        row, *where = np.argwhere(outside)[0].tolist()
        at = tuple(where)
        report.add(
            f"{name}{where or ''} is {values[row][at]:g}, outside its space's range of "
            f"{leaf.low[at]:g} to {leaf.high[at]:g}.",
            f"{name} range",
        )


def _examine_runs(
    task: Task, count: int, seed: int, report: Report, tick: Callable[[], None]
) -> None:
    """Checks that `count` environments repeat exactly from `seed`, and from a saved state.

    Adds the findings and the speed to `report`. `tick` tells a watchdog that they have not hung.
    """

    def new() -> contextlib.closing[Environments]:
        return contextlib.closing(task.make(range(count), tick))

    def observe(observation: Leaves) -> None:
        space = task.spaces.observation
        for parts in zip(space.names("observation"), space.leaves, observation, strict=True):
            _examine_leaf(*parts, report)

    def on_step(step: Step) -> None:
        report.info_keys.update(step.info)
        if not np.isfinite(step.reward).all():
            report.add("A reward is a NaN or an infinity.")
        if DIVERGED in step.info:
            report.add("The simulation diverged. Try a smaller timestep, or weaker actuators.")

    with new() as envs:
        run = RandomPlay(task, envs, count, seed, tick, observe, on_step)
        trace: list[bytes] = []
        while len(trace) < _MAX_STEPS and run.secs < _MAX_SECS:
            trace.append(run.step())
        report.env_steps, report.episodes = len(trace) * count, run.episodes
        report.steps_per_sec = report.env_steps / run.secs
    half = len(trace) // 2
    with new() as envs:
        run = RandomPlay(task, envs, count, seed, tick, observe, on_step)
        again = [run.step() for _ in trace[:half]]
        state, saved = envs.save(), run.fork()
        again += [run.step() for _ in trace[half:]]
    if again != trace:
        report.add(
            "The same seed and actions gave different results. Call super().reset(seed=seed), and "
            "draw all randomness from self.np_random (in a BatchedTask, from rng or self.rng)."
        )
    report.exact_resume = bool(state) and again == trace
    if report.exact_resume:
        with new() as saved.envs:
            report.not_exact_because = saved.envs.restore(state) or []
            report.exact_resume = not report.not_exact_because
            if [saved.step() for _ in trace[half:]] != trace[half:]:
                report.exact_resume = False
                report.add(
                    "A restored environment went on differently: its saved state lacks something."
                )
