"""Runs Atari games in ale-py's vector environment, which preprocesses frames in C++."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distrl.config.env_config import EnvConfig
from distrl.core.environment import Arrays, Step, Task
from distrl.core.spaces import Leaves
from distrl.envs import conversion, factory
from distrl.errors import FatalError

_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False}
_FRAMES_PER_SEC = 60
_FRAME_LIMIT = "max_num_frames_per_episode"
_REGISTERED = ("game", "repeat_action_probability", "full_action_space", _FRAME_LIMIT)
# distrl itself stacks frames, clips rewards, enforces time limits and manages threads.
_FIXED = {"stack_num": 1, "reward_clipping": False, "num_threads": 1, "batch_size": 0}
_FIXED |= {"autoreset_mode": "NextStep"}  # type: ignore[dict-item]


def import_emulator(name: str) -> None:
    """Imports ale-py to register its games. Raises `FatalError` if it is not installed.

    `name` is the requested game's id, for the error message.
    """
    try:
        import ale_py  # The import registers the games.
    except ModuleNotFoundError:
        raise FatalError(
            f"{name} needs the Atari extra. In distrl's source folder: pip install '.[atari]'"
        ) from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_game(spec: EnvSpec, config: EnvConfig) -> bool:
    """Returns True if `spec` is an Atari game that ale-py's vector environment can run.

    A game with wrappers, observations or settings that only the single `AtariEnv` supports is
    loaded as an ordinary gymnasium environment instead.
    """
    kwargs = spec.kwargs | (config.env_kwargs or {})
    chosen = spec.additional_wrappers or kwargs.get("obs_type", "rgb") != "rgb"
    if spec.entry_point != "ale_py.env:AtariEnv" or chosen:
        return False
    from ale_py.vector_env import AtariVectorEnv

    settings = _settings_of(spec)
    is_taken = settings.keys() <= inspect.signature(AtariVectorEnv).parameters.keys()
    return is_taken and isinstance(settings.get("frameskip", 4), int)


def _settings_of(spec: EnvSpec) -> dict[str, Any]:
    """Returns the emulator arguments that `spec` registers.

    A user's own id keeps all of its settings. ale-py's ids keep only those in `_REGISTERED`, so
    their frame skip is replaced.
    """
    if spec.namespace == "ALE" or "NoFrameskip-" in spec.id:
        return {key: spec.kwargs[key] for key in _REGISTERED if key in spec.kwargs}
    given = spec.kwargs.items()
    return {k: v for k, v in given if v is not None and k not in ("obs_type", "render_mode")}


def load(spec: EnvSpec, config: EnvConfig, render: bool) -> Task:
    """Returns the task for the Atari game `spec`, ready to record video if `render` is set.

    By default it stacks 4 frames and clips rewards to [-1, 1].
    """
    from ale_py.vector_env import AtariVectorEnv

    name, given = config.env_name, config.env_kwargs or {}
    if fixed := sorted(given.keys() & {*_FIXED, "num_envs"}):
        raise FatalError(
            f"--env_kwargs: distrl sets {fixed[0]} for Atari, so remove it. Of what it sets, you "
            "can change --frame_stack, --reward_clip and --num_envs."
        )
    for key in ("episodic_life", "life_loss_info"):
        if given.get(key):  # The reset after a lost life would start a new game.
            raise FatalError(f"--env_kwargs: {key} is not supported. An episode is a whole game.")
    kwargs = _settings_of(spec) | given | _FIXED
    factory.check_arguments(name, AtariVectorEnv, kwargs, ["num_envs"])

    def emulator(count: int, **changes: Any) -> Any:
        settings: dict[str, Any] = kwargs | {_FRAME_LIMIT: 2**30} | changes
        return AtariVectorEnv(num_envs=count, **settings)

    with factory.blaming_arguments(config):
        probe, frame_skip = emulator(1), kwargs.get("frameskip", 4)
        own_limit = -(-(kwargs.get(_FRAME_LIMIT) or 108_000) // frame_skip)
    height, width, *colours = probe.single_observation_space.shape[1:]
    frame = gymnasium.spaces.Box(0, 255, (height, width, *(colours or [1])), np.uint8)

    def make(indices: range, tick: Callable[[], None]) -> AtariEnvironments:
        twin = AtariEnvironments(emulator(1, **_SCREEN), tick) if render else None
        return AtariEnvironments(emulator(len(indices)), tick, twin)

    return Task(
        name,
        conversion.spaces_of(frame, probe.single_action_space),
        "ale-py",
        make,
        config.max_episode_steps or min(own_limit, spec.max_episode_steps or own_limit),
        frames_per_sec=_FRAMES_PER_SEC / frame_skip,
        frame_stack=4,
        reward_clip=1.0,
        is_builtin=True,
    )


class AtariEnvironments:
    """Implements `Environments` for B Atari games, whose state cannot be saved.

    The emulator gives only preprocessed frames. For video, a second emulator, `twin`, repeats the
    first game's seeds and actions at full size and in colour.
    """

    def __init__(
        self, env: Any, tick: Callable[[], None], twin: "AtariEnvironments | None" = None
    ) -> None:
        self._env, self._tick, self._twin = env, tick, twin
        self._screen = np.empty(0)

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        if self._twin and 0 in ids:
            self._screen = self._twin.reset(np.zeros(1, int), copy.deepcopy(rng), reseed)[0][0]
        wanted = np.zeros(self._env.num_envs, bool)
        wanted[ids] = True
        seeds = rng.integers(2**31 - 1, size=len(ids)) if reseed else None
        frames, _ = self._env.reset(seed=seeds, options={"reset_mask": wanted})
        self._tick()
        return (_channels_last(frames)[ids],)

    def step(self, action: Leaves) -> Step:
        if self._twin:
            self._screen = self._twin.step((action[0][:1],)).observation[0][0]
        frames, reward, terminated, truncated, info = self._env.step(action[0])
        self._tick()
        lives = {"lives": info["lives"].astype(float)}
        return Step((_channels_last(frames),), reward.astype(float), terminated, truncated, lives)

    def save(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        raise TypeError("The emulator has no state to restore.")

    def render(self) -> np.ndarray:
        return self._screen

    def close(self) -> None:
        self._env = self._twin = None  # Dropping the emulator ends its thread.


def _channels_last(frames: np.ndarray) -> np.ndarray:
    """Reshapes frames [B, 1, H, W] to [B, H, W, 1], and [B, 1, H, W, 3] to [B, H, W, 3]."""
    return frames.reshape(len(frames), *frames.shape[2:4], -1)
