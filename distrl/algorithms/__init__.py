"""Algorithms, one file each. `core.catalog` has their names and settings."""

import copy
import inspect

from distrl.core import catalog
from distrl.core.algorithm import Algorithm
from distrl.core.config import Config
from distrl.core.environment import Task
from distrl.core.errors import FatalError
from distrl.core.importing import import_object


def build(config: Config, task: Task) -> Algorithm:
    """The algorithm that `config` describes, untrained. It makes no environment."""
    flag, entry = f"--algorithm={config.algorithm}", catalog.ALGORITHMS.get(config.algorithm)
    kind = import_object(f"{__name__}.{entry.path}" if entry else config.algorithm, flag)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise FatalError(f"{flag} must be a subclass of distrl.core.algorithm.Algorithm.")
    model = copy.replace(config.model, frame_stack=task.frame_stack)
    arguments = (copy.replace(config, model=model), task.spaces)
    try:
        bound = inspect.signature(kind).bind(*arguments, **config.algorithm_kwargs or {})
    except TypeError as error:
        raise FatalError(f"{flag} does not fit --algorithm_kwargs: {error}.") from None
    return kind(*bound.args, **bound.kwargs)
