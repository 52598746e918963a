"""Builds the untrained algorithm that a config describes."""

import copy
import inspect

from distrl.algorithms import registry
from distrl.config.config import Config, WrongSettings
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Task
from distrl.errors import FatalError
from distrl.system import importing


def build(config: Config, task: Task) -> Algorithm:
    """Returns the algorithm with its initial weights, without creating an environment."""
    flag = f"--algorithm={config.algorithm}"
    kind = importing.import_subclass(config.spec.algorithm, Algorithm, flag)
    model = copy.replace(config.model, frame_stack=task.frame_stack)
    arguments = (copy.replace(config, model=model), task.spaces)
    try:
        bound = inspect.signature(kind).bind(*arguments, **config.algorithm_kwargs or {})
    except TypeError as error:
        raise FatalError(f"{flag} does not fit --algorithm_kwargs: {error}.") from None
    try:
        return kind(*bound.args, **bound.kwargs)
    except WrongSettings as error:
        if registry.names_a_spec(config.algorithm):
            raise
        specs = registry.ALGORITHMS.values()
        names = [spec.name for spec in specs if issubclass(spec.settings, error.needed)]
        raise FatalError(f"{flag} needs --based_on={' or '.join(names)}.") from None
