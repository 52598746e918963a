"""Makes the buffer that an algorithm's `DataSpec` names."""

from distrl.core.algorithm import Algorithm
from distrl.core.buffer import Buffer
from distrl.core.sequence_batch import empty_sequence
from distrl.core.spaces import Spaces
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


def buffer_for(algorithm: Algorithm, spaces: Spaces) -> Buffer:
    """Returns a new, empty buffer of the kind that the algorithm asks for."""
    config, state = algorithm.config, algorithm.policy.state_spec
    name, label = config.data.buffer, f"The buffer of --algorithm={config.algorithm}"
    if isinstance(name, str) and ":" not in name and name not in BUFFERS:
        raise FatalError(f"{label} must be a class or one of {list(BUFFERS)}, not {name!r}.")
    kind = importing.import_subclass(BUFFERS.get(name, name), Buffer, label)
    example = empty_sequence(spaces, state, config.collect_sequence_length, config.num_envs)
    return kind(algorithm, example)
