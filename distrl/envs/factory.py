"""Constructs the environment that `--env_name` names, and checks its arguments first."""

import contextlib
import copy
import difflib
import inspect
import json
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from distrl.config.env_config import EnvConfig
from distrl.errors import FatalError

_SUPPLIED = ("env_index", "num_envs")


class EnvConstructor:
    """Makes environments from a registered spec, or from the user's function or class."""

    def __init__(self, source: EnvSpec | Callable, config: EnvConfig, render: bool) -> None:
        self._source, self._config = source, config
        self._kwargs, self._render = dict(config.env_kwargs or {}), render
        with _needing_packages(config.env_name):
            creator, registered = _creator_of(source)
        self._parameters = _parameters_of(creator)
        self.is_registered = isinstance(source, EnvSpec)
        self.takes_index = "env_index" in self._parameters
        self.takes_count = "num_envs" in self._parameters and not self.is_registered
        for name in _SUPPLIED:
            if name in self._kwargs and (self.takes_count or name == "env_index"):
                raise FatalError(f"--env_kwargs cannot set {name}, which distrl supplies.")
        if render and "render_mode" in self._parameters:
            self._kwargs["render_mode"] = "rgb_array"
        own = self._kwargs.copy()
        if isinstance(source, EnvSpec):
            own.pop("max_episode_steps", None)  # gymnasium.make consumes this argument.
        check_arguments(config.env_name, creator, registered | own, _SUPPLIED)

    def __call__(self, indices: range) -> Any:
        """Returns a new environment for the first of `indices`, the run's environment numbers.

        If the constructor takes `num_envs`, the result is a batch with one environment per index.
        """
        kwargs = copy.deepcopy(self._kwargs)
        if self.takes_index:
            kwargs["env_index"] = indices[0]
        if self.takes_count:
            kwargs["num_envs"] = len(indices)
        with _needing_packages(self._config.env_name), blaming_arguments(self._config):
            if isinstance(self._source, EnvSpec):
                env = _make(self._source, kwargs)
            else:
                env = self._source(**kwargs)
        if self._render and isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            for each in getattr(env.unwrapped, "envs", [env]):
                each.unwrapped.render_mode = "rgb_array"
        return env


def check_arguments(
    name: str, creator: Callable, kwargs: dict[str, Any], supplied: Iterable[str]
) -> None:
    """Raises `FatalError` if `kwargs` has an argument unknown to `creator` or lacks a required one.

    `supplied` names the arguments that distrl passes itself, which `kwargs` need not hold. `name`
    identifies the environment in the message.
    """
    parameters = _parameters_of(creator)
    named = {
        key: each
        for key, each in parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and key not in supplied
    }
    if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        for key in sorted(kwargs.keys() - parameters.keys()):
            close = difflib.get_close_matches(key, named, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"It takes {', '.join(named) or 'none'}."
            )
            raise FatalError(f"{name} has no argument {key!r}, which it is given. {hint}")
    for key, each in named.items():
        if each.default is each.empty and key not in kwargs:
            raise FatalError(f"{name} needs the argument {key!r}. Give it in --env_kwargs.")


@contextlib.contextmanager
def blaming_arguments(config: EnvConfig) -> Iterator[None]:
    """Turns the exceptions that a bad `--env_kwargs` value usually causes into one-line errors."""
    try:
        yield
    except (
        TypeError,
        ValueError,
        LookupError,
        AssertionError,
        OSError,
        gymnasium.error.Error,
    ) as e:
        is_transient = isinstance(e, ConnectionError | TimeoutError)
        if (
            is_transient
            or not config.env_kwargs
            or isinstance(e, gymnasium.error.DependencyNotInstalled)
        ):
            raise
        cause = e.__cause__ or e
        frames = traceback.extract_tb(cause.__traceback__ or e.__traceback__)
        own = [x for x in frames if "-packages/" not in x.filename and x.filename != __file__]
        frame = next((x for x in reversed(own) if "contextlib" not in x.filename), frames[-1])
        raise FatalError(
            f"{config.env_name} cannot be made with {json.dumps(config.env_kwargs)}: "
            f"{' '.join(str(cause).split())[:300]} ({type(cause).__name__} at "
            f"{frame.filename}:{frame.lineno})"
        ) from None


def unsupported(name: str, found: type) -> FatalError:
    """Returns the error to raise when the environment `name` has the unsupported type `found`."""
    if any(base.__module__ == "gym.core" for base in found.__mro__):
        return FatalError(f"{name} is written for the old gym API. Port it to gymnasium.")
    return FatalError(
        f"{name} gives a {found.__name__}, where a gymnasium Env or VectorEnv, a TF-Agents "
        "PyEnvironment or a distrl.BatchedTask is needed."
    )


def _make(spec: EnvSpec, kwargs: dict[str, Any]) -> gymnasium.Env:
    creator, _ = _creator_of(spec)
    if isinstance(creator, type) and not issubclass(creator, gymnasium.Env):
        raise FatalError(f"{unsupported(spec.id, creator)} Only a gymnasium Env can be registered.")
    return gymnasium.make(spec, disable_env_checker=True, **kwargs)


@contextlib.contextmanager
def _needing_packages(name: str) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise FatalError(f"{name} needs a package that is missing: {error}") from None


def _creator_of(source: EnvSpec | Callable) -> tuple[Any, dict[str, Any]]:
    """Returns the function or class that makes the environment, and its registered arguments."""
    if not isinstance(source, EnvSpec):
        return source, {}
    entry = source.entry_point
    return registration.load_env_creator(entry) if isinstance(entry, str) else entry, source.kwargs


def _parameters_of(creator: Callable) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(creator).parameters
