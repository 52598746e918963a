"""The base class of algorithms that learn action values Q(s, a) from a replay buffer.

All of them depart from their papers in these ways:
- Observations and rewards are normalized.
- Returns cover `n_step` rewards, or fewer where the episode or the stored sequence ends sooner.
- An episode that is cut by a time limit bootstraps from its true final observation.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from distrl.algorithms.settings.q_learning import QConfig
from distrl.config.config import Config
from distrl.core.algorithm import Algorithm, Tensors
from distrl.core.policy import State, cleared
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.spaces import Spaces
from distrl.errors import FatalError
from distrl.networks.encoder import Encoder, Features
from distrl.networks.layers import Initializer
from distrl.networks.reward_scale import RewardScale
from distrl.networks.target_network import TargetNetwork
from distrl.ops.loops import map_structure, merged, scan, split
from distrl.ops.moments import Moments
from distrl.ops.returns import Outcomes, n_step_returns


class Transitions(NamedTuple):
    """N transitions, each spanning n env steps, where n is at most `n_step`.

    Every tensor is [N, ...]. Each field's comment starts with its symbol in the losses' equations.
    The target of Q(s, a) is R + d * (the value of s'), where d is a discount and not a done flag.
    """

    features: Features  # s: the encoded observation before the first step.
    action: tf.Tensor  # a: the first step's action [N, A], in the environment's units.
    reward: tf.Tensor  # R: the discounted sum of the n rewards, divided by `reward_scale`.
    discount: tf.Tensor  # d: gamma^n, or 0 if the episode terminated within the n steps.
    next_features: Features  # s': the encoded observation after the n steps.
    # w: the transition's weight in the loss. It is the importance weight of prioritized replay
    # (Schaul et al., 2016), or 1 with uniform sampling.
    weight: tf.Tensor
    noise: Any = ()  # Random numbers for the losses, which a subclass may draw in `samples`.


class QLearning(Algorithm):
    """An off-policy algorithm that trains on n-step `Transitions`.

    A subclass sets `policy`, `network_variables` and `objectives`, and implements `abs_td_error`.
    """

    settings: QConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config)
        if config.model.has_memory:
            raise FatalError(
                f"--network={config.model.network} does not apply to "
                f"--algorithm={config.algorithm}. For a short memory, use --frame_stack."
            )
        self.settings = config.learning_as(QConfig)
        self.encoder, self.initializer = Encoder(spaces, config.model), Initializer.of(config)
        self.reward_scale = RewardScale(enabled=self.settings.scales_rewards, keeps_updating=True)
        self.schedules = {"learning_rate": config.rate_schedule()}

    @property
    def variables(self) -> list[tf.Variable]:
        return [*super().variables, *self.reward_scale.variables]

    def make_target(self, name: str, source: Any, make: Callable[[str], Any]) -> TargetNetwork:
        """Returns a target network that tracks the network `source`.

        `make(name)` must build a network of the same architecture, with variables under `name`.
        """
        tau, period = self.settings.target_update_tau, self.settings.target_update_period
        return TargetNetwork(name, source, make, tau, period)

    @abc.abstractmethod
    def abs_td_error(self, transitions: Transitions) -> tf.Tensor:
        """Returns |Q(s, a) - target| for each transition, [N]. Replay priorities come from it."""

    def prepare(self, batch: SequenceBatch) -> tuple[Transitions, Tensors]:
        """Turns a batch [T, B] into N = T * B transitions, one that starts at each step."""
        discount = float(self.settings.discount_factor)
        batch = batch._replace(reward=self.reward_scale.scaled(batch.reward, self.pooled))
        returns = n_step_returns(Outcomes.of(batch), discount, self.settings.n_step)
        features, following = self._features(batch)
        transitions = Transitions(
            features,
            batch.action,
            returns.reward,
            returns.discount,
            map_structure(returns.at_last, following),
            weight=tf.broadcast_to(batch.weight[0], batch.reward.shape),
        )
        return map_structure(merged, transitions), {
            "returns": returns.reward * self.reward_scale.value
        }

    def samples(self, prepared: Transitions, seed: tf.Tensor) -> Transitions:
        return prepared

    def finish(self, prepared: Transitions) -> Tensors:
        """With prioritized replay, returns each sequence's mean |TD error| as `priorities` [B]."""
        if not self.settings.priority_exponent:
            return {}
        by_step = split(self.abs_td_error(prepared), [self.config.collect_sequence_length, -1])
        return {"priorities": tf.reduce_mean(by_step, axis=0)}

    def normalize_with(self, observations: Moments) -> None:
        self.encoder.assign(observations)

    def _features(self, batch: SequenceBatch) -> tuple[Features, Features]:
        """Returns the encoded observations before and after each step, both [T, B, ...]."""
        encoder, outcomes = self.encoder, Outcomes.of(batch)
        following = map_structure(outcomes.following, batch.observation, batch.final_observation)
        pair, ended = (batch.observation, following), outcomes.ended
        if not encoder.state_spec:
            flat = tuple(encoder(map_structure(merged, observation), ())[0] for observation in pair)
            return map_structure(lambda part: split(part, ended.shape), flat)

        def step(frames: State, t: tf.Tensor) -> tuple[State, Any]:
            before, after = map_structure(lambda column: column[t], pair)
            features, frames = encoder(before, frames)
            return cleared(frames, ended[t]), (features, encoder(after, frames)[0])

        frames = tuple(part[0] for part in batch.state[: len(encoder.state_spec)])
        return scan(step, frames, ended.shape[0])[1]
