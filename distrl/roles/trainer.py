"""Turns one round of answers into the run's next `Progress`."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from distrl.core.algorithm import Algorithm
from distrl.core.config import Config, require_unchanged
from distrl.core.environment import Arrays
from distrl.core.errors import FatalError
from distrl.core.policy import NamedVariables, name_of
from distrl.core.progress import RECENT_EPISODES, Progress
from distrl.core.sequence import Sequence, empty_sequence
from distrl.core.spaces import Spaces
from distrl.ops.moments import Moments
from distrl.roles.dispatcher import Answer
from distrl.roles.update import GRADIENTS, Update


class Trained(NamedTuple):
    progress: Progress
    scalars: dict[str, float | None]
    histograms: Arrays  # Those that the config asks for.


class Trainer:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        algorithm: Algorithm,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self._config, self._spaces, self._strategy = config, spaces, strategy
        self.algorithm = algorithm
        # Per iteration.
        self.train_steps = algorithm.num_epochs * config.batch_size // algorithm.minibatch_size
        self._variables = NamedVariables(algorithm.variables)
        self._policy_names = [name_of(variable) for variable in algorithm.policy.variables]

    @functools.cached_property
    def update(self) -> Update:
        config = self._config
        example = empty_sequence(self._spaces, config.collect_sequence_length, config.num_envs)
        return Update(
            self.algorithm, self._strategy, example, config.seed, config.summarize_grads_and_vars
        )

    def begin(self, platform: str) -> Progress:
        variables = self._variables.read()
        return Progress(
            variables=variables,
            policies={0: self._policy_of(variables)},
            shards=[{} for _ in range(self._config.num_shards)],
            observations=Moments.empty(self._spaces.observation.shape),
            recent_episodes=np.empty((0, 2)),
            fixed_settings=self._config.fixed_settings(),
            platform=platform,
        )

    def restore(self, progress: Progress) -> None:
        def shapes(variables: Arrays) -> dict[str, tuple[int, ...]]:
            return {name: array.shape for name, array in variables.items()}

        require_unchanged(progress.fixed_settings, self._config.fixed_settings())
        if shapes(progress.variables) != shapes(self._variables.read()):
            raise FatalError(
                f"The checkpoint does not fit {self._config.env_name}, whose spaces have changed."
            )
        self._variables.assign(progress.variables)

    def train(self, before: Progress, answers: list[Answer]) -> Trained:
        """Everything is merged in shard order, so nothing depends on who answered first."""
        config, iteration = self._config, before.iteration + 1
        batch = Sequence.join([answer.sequence for answer in answers])
        metrics = self.update(batch, before.iteration)
        observations = functools.reduce(
            Moments.merge, (answer.observations for answer in answers), before.observations
        )
        self.algorithm.after_update(observations)
        variables = self._variables.read()
        _require_finite(metrics | variables, iteration)

        oldest_needed = config.policy_version_for(iteration)
        policies = {v: policy for v, policy in before.policies.items() if v >= oldest_needed}
        episodes = np.concatenate([answer.outcome.episodes for answer in answers])
        in_time_order = episodes[np.argsort(episodes[:, 0], kind="stable"), 1:]
        recent = np.concatenate([before.recent_episodes, in_time_order])[-RECENT_EPISODES:]
        after = dataclasses.replace(
            before,
            variables=variables,
            policies=policies | {iteration: self._policy_of(variables)},
            shards=[answer.outcome.state for answer in answers],
            observations=observations,
            recent_episodes=recent,
            iteration=iteration,
            env_steps=before.env_steps + config.batch_size,
            train_steps=before.train_steps + self.train_steps,
        )
        mean_return, mean_length = recent.mean(axis=0).tolist() if len(recent) else (None, None)
        scalars = {
            "train_return": mean_return,
            "train_episode_length": mean_length,
            "policy_lag": before.iteration - config.policy_version_for(before.iteration),
            **{name: float(value) for name, value in sorted(metrics.items()) if value.ndim == 0},
        }
        return Trained(after, scalars, self._histograms(batch, metrics, variables))

    def _policy_of(self, variables: Arrays) -> Arrays:
        return {name: variables[name] for name in self._policy_names}

    def _histograms(self, batch: Sequence, metrics: Arrays, variables: Arrays) -> Arrays:
        arrays = {name: value for name, value in metrics.items() if value.ndim}
        gradients = {name: arrays.pop(name) for name in list(arrays) if name.startswith(GRADIENTS)}
        histograms = gradients | {
            f"variables/{name}": variables[name]
            for name in (each.removeprefix(GRADIENTS) for each in gradients)
        }
        if self._config.debug_summaries:
            arrays |= {"observations": batch.observation, "actions": batch.action}
            arrays |= {"rewards": batch.reward, "log_probs": batch.log_prob}
            histograms |= {f"debug/{name}": value for name, value in arrays.items()}
        return histograms


def _require_finite(arrays: Arrays, iteration: int) -> None:
    if np.isfinite(np.concatenate([array.ravel() for array in arrays.values()])).all():
        return
    broken = [name for name, array in arrays.items() if not np.isfinite(array).all()]
    source = next(
        (name for name in ("returns", "policy_loss", "value_loss") if name in broken), broken[0]
    )
    raise FatalError(
        f"Training diverged: {source} is NaN or infinite in iteration {iteration}, whose update "
        "is discarded. Try a lower --learning_rate, or smaller rewards."
    )
