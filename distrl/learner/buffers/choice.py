"""Makes the buffer that an algorithm's `DataSpec` names."""

from distrl.core.algorithm import Algorithm
from distrl.core.buffer import Buffer
from distrl.core.environment import Task
from distrl.errors import FatalError
from distrl.learner.buffers.episodes import EpisodeBuffer
from distrl.learner.buffers.on_policy import OnPolicyBuffer
from distrl.learner.buffers.replay import ReplayBuffer
from distrl.system import importing

BUFFERS: dict[object, type[Buffer]] = {
    "on_policy": OnPolicyBuffer,
    "episodes": EpisodeBuffer,
    "replay": ReplayBuffer,
}


def buffer_for(algorithm: Algorithm, task: Task) -> Buffer:
    """Returns a new, empty buffer of the kind that the algorithm asks for."""
    config = algorithm.config
    name, label = config.data.buffer, f"The buffer of --algorithm={config.algorithm}"
    if isinstance(name, str) and ":" not in name and name not in BUFFERS:
        raise FatalError(f"{label} must be a class or one of {list(BUFFERS)}, not {name!r}.")
    kind = importing.import_subclass(BUFFERS.get(name, name), Buffer, label)
    return kind(algorithm, task)
