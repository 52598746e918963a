"""Trains on one round of data to produce the run's next `TrainState`."""

import copy
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from distrl.acting import scores
from distrl.config.resuming import require_unchanged
from distrl.core import space_codec
from distrl.core.algorithm import Algorithm
from distrl.core.buffer import Buffer
from distrl.core.environment import Arrays
from distrl.core.policy import NamedVariables, name_of
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected
from distrl.core.spaces import Spaces
from distrl.core.train_state import TrainState
from distrl.errors import FatalError
from distrl.learner.update import GRADIENTS, Update
from distrl.ops.moments import Moments
from distrl.system import importing

_SPACES = "spaces"  # The key of the spaces among the fixed settings. It has no flag.


class Trained(NamedTuple):
    """The result of one iteration: the new state and the values to log."""

    train_state: TrainState
    scalars: dict[str, float | None]
    histograms: Arrays  # Only the histograms that the config asks for.
    new_rows: np.ndarray | None  # [N, bytes], for the replay log.


class Trainer:
    """Passes each round through the buffer, and runs an update on every batch that comes out."""

    def __init__(
        self,
        spaces: Spaces,
        algorithm: Algorithm,
        buffer: Buffer,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self._config, self._spaces, self._strategy = algorithm.config, spaces, strategy
        self.algorithm, self.buffer = algorithm, buffer
        self._variables = NamedVariables(algorithm.variables)
        self._policy_names = [name_of(variable) for variable in algorithm.policy.variables]

    @functools.cached_property
    def update(self) -> Update:
        """The algorithm's update, which is traced on first use."""
        return Update(self.algorithm, self._strategy, self.buffer.example)

    def begin(self, platform: str, observations: Moments | None = None) -> TrainState:
        """Returns the state at iteration 0, with the algorithm's current variables.

        `observations` has the statistics from a warm start. Without it, the statistics start empty.
        `platform` describes the library versions and the CPU.
        """
        if observations is None:
            inputs = (self._spaces.inputs[index] for index in self.algorithm.policy.normalized)
            observations = Moments.empty((sum(leaf.size for leaf in inputs),))
            self.algorithm.normalize_with(observations)
        variables = self._variables.read()
        return TrainState(
            variables=variables,
            policies={0: self._policy_of(variables)},
            shards=[{} for _ in range(self._config.num_shards)],
            observations=observations,
            recent_episodes=np.empty((0, 3)),
            recent_info={},
            fixed_settings=self._config.fixed_settings() | {_SPACES: str(self._spaces)},
            platform=platform,
            spaces=space_codec.encode(self._spaces),
            code=importing.code_digests(),
            clock_unit=self._config.data.clock,
        )

    def restore(self, train_state: TrainState) -> None:
        """Loads the variables of a checkpoint into the algorithm.

        Raises `FatalError` if the fixed settings, the spaces or the variables' shapes have changed.
        """

        def shapes(variables: Arrays) -> dict[str, tuple[int, ...]]:
            return {name: array.shape for name, array in variables.items()}

        require_unchanged(train_state.fixed_settings, self._config.fixed_settings())
        if (before := train_state.fixed_settings.get(_SPACES)) not in (None, str(self._spaces)):
            raise FatalError(f"This run has {before}, and the environment now has {self._spaces}.")
        stored, wanted = shapes(train_state.variables), shapes(self._variables.read())
        if differing := sorted(name for name, _ in stored.items() ^ wanted.items()):
            raise FatalError(
                f"The checkpoint does not fit: {differing[0]} differs. Either the environment's "
                "spaces or the --torso have changed, or which optimizers there are."
            )
        self._variables.assign(train_state.variables)

    def train(self, before: TrainState, data: Collected) -> Trained:
        """Runs one iteration from the state `before` on the round `data`.

        Returns the new state and the values to log. The shards' data is merged by shard number, so
        nothing depends on which actor answered first.
        """
        config, iteration = self._config, before.iteration + 1
        scheduled = self.algorithm.scheduled(before.clock)
        observations = functools.reduce(
            Moments.merge, data.observations or [self._moments(data.sequences)], before.observations
        )
        if not before.observations.size:
            self.algorithm.normalize_with(observations)
        self.buffer.add(data, before.iteration)
        metrics, train_steps = self._learn(before)
        self.algorithm.after_update(observations, metrics)
        variables = self._variables.read()
        _require_finite(metrics | variables, iteration)

        oldest_needed = config.policy_version_for(iteration)
        policies = {v: policy for v, policy in before.policies.items() if v >= oldest_needed}
        rollouts, new_rows = list(data.rollouts), self.buffer.take_new_rows()
        after = copy.replace(
            scores.with_episodes(before, rollouts, config),
            variables=variables,
            policies=policies | {iteration: self._policy_of(variables)},
            shards=[each.state for each in rollouts] or before.shards,
            observations=observations,
            iteration=iteration,
            env_steps=before.env_steps + data.env_steps,
            train_steps=before.train_steps + train_steps,
            new_train_steps=train_steps,
            buffer=self.buffer.save(),
            rows_added=before.rows_added + (0 if new_rows is None else len(new_rows)),
        )
        scalars = {
            **scores.metrics(after, rollouts, config.num_envs),
            "policy_lag": before.iteration - config.policy_version_for(before.iteration),
            **{name: float(value) for name, value in sorted(metrics.items()) if value.ndim == 0},
            **scheduled,
            **self.buffer.metrics(),
        }
        return Trained(
            after, scalars, self._histograms(data.sequences, metrics, variables), new_rows
        )

    def _learn(self, before: TrainState) -> tuple[Arrays, int]:
        """Runs the updates that follow the state `before`, one for each batch from the buffer.

        Returns their mean metrics by name, and the number of train steps taken.
        """
        results: list[Arrays] = []
        for batch in self.buffer.batches(before.iteration):
            number = before.train_steps // self.update.train_steps + len(results)
            results.append(self.update(batch, number, before.clock))
            self.buffer.update_priorities(results[-1])
        names = results[0] if results else ()
        means = {
            name: np.asarray(sum(each[name] for each in results) / len(results)) for name in names
        }
        return means, len(results) * self.update.train_steps

    def _moments(self, sequences: SequenceBatch) -> Moments:
        arrays = sequences.as_arrays()
        parts = [arrays.observation[index] for index in self.algorithm.policy.normalized]
        return Moments.of_joined(parts, arrays.reward.size)

    def _policy_of(self, variables: Arrays) -> Arrays:
        return {name: variables[name] for name in self._policy_names}

    def _histograms(self, batch: SequenceBatch, metrics: Arrays, variables: Arrays) -> Arrays:
        arrays = {name: value for name, value in metrics.items() if value.ndim}
        gradients = {name: arrays.pop(name) for name in list(arrays) if name.startswith(GRADIENTS)}
        histograms = gradients | {
            f"variables/{name}": variables[name]
            for name in (each.removeprefix(GRADIENTS) for each in gradients)
        }
        if self._config.debug_summaries:
            names, batch = self._spaces.observation.names("observations"), batch.as_arrays()
            arrays |= dict(zip(names, batch.observation, strict=False)) | {"actions": batch.action}
            arrays |= {"rewards": batch.reward, "log_probs": batch.log_prob}
            histograms |= {f"debug/{name}": value for name, value in arrays.items()}
        return histograms


def _require_finite(arrays: Arrays, iteration: int) -> None:
    if not (broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]):
        return
    # A NaN spreads, so name its likeliest origin: the returns first, and then a loss.
    source = min(broken, key=lambda name: (name != "returns", not name.endswith("loss")))
    raise FatalError(
        f"Training diverged: {source} is NaN or infinite in iteration {iteration}, whose update "
        "is discarded. Try a lower --learning_rate, or smaller rewards."
    )
