"""Deep Q-learning (Mnih et al., 2015), by default double and dueling.

Those are van Hasselt et al., 2016, and Wang et al., 2016. Departures, besides those of
`q_learning`: the target network follows a little at each update, the two dueling streams part only
at the last layer, and errors are squared: Huber's loss all but ignores a rare, large one, such as
that of a fall.
"""

import tensorflow as tf

from distrl.algorithms.q_learning import QLearning, Transitions
from distrl.algorithms.settings.dqn import DQNConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.policy import Exploration
from distrl.core.spaces import Spaces
from distrl.errors import FatalError
from distrl.networks.q_networks import QNetwork
from distrl.policies.greedy import GreedyPolicy, best_option


class DQN(QLearning):
    """A subclass may have several atoms for each option, with its own `values` and `errors`."""

    settings: DQNConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        if spaces.action.bounds.size or len(spaces.action.options) != 1:
            raise FatalError(
                f"--algorithm={config.algorithm} needs one Discrete action, not {spaces.action}. "
                "sac and td3 take Boxes, and ppo any."
            )
        super().__init__(config, spaces)

        def make(name: str) -> QNetwork:
            shape = (self.num_atoms, self.settings.dueling)
            return QNetwork(name, self.encoder, config.model, self.initializer, *shape)

        self.network = make("q")
        self.target = self.make_target("target", self.network, make)
        self.policy = GreedyPolicy(self.encoder, self.network, self.values)
        self.network_variables = [*self.policy.variables, *self.target.variables]
        optimizer = self.make_optimizer(self.network.variables)
        self.objectives = [Objective(self.loss, optimizer, after_step=self.target.update)]
        self.schedules["epsilon"] = config.schedule("epsilon_schedule", 0)

    @property
    def num_atoms(self) -> int:
        return 1

    def values(self, atoms: tf.Tensor) -> tf.Tensor:
        """The expected returns [...] of `atoms` [..., K]."""
        return tf.reduce_mean(atoms, axis=-1)

    def errors(self, atoms: tf.Tensor, next_atoms: tf.Tensor, batch: Transitions) -> tf.Tensor:
        """The losses [N], from the atoms [N, K] of the action taken and of the best next one."""
        return tf.square(atoms[:, 0] - batch.reward - batch.discount * next_atoms[:, 0])

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        return Exploration(random=self.schedules["epsilon"](env_steps))

    def loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        atoms, next_atoms = self._atoms(batch)
        loss = tf.reduce_mean(batch.weight * self.errors(atoms, next_atoms, batch))
        return loss, {"q_value": tf.reduce_mean(self.values(atoms)) * self.reward_scale.value}

    def abs_td_error(self, transitions: Transitions) -> tf.Tensor:
        value, next_value = map(self.values, self._atoms(transitions))
        return tf.abs(transitions.reward + transitions.discount * next_value - value)

    def _atoms(self, batch: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        following = self.target.network(batch.next_features)
        judge = self.network(batch.next_features) if self.settings.double_q else following
        best = best_option(self.values(judge), batch.next_features)
        taken = _of_option(self.network(batch.features), tf.cast(batch.action[:, 0], tf.int32))
        return taken, tf.stop_gradient(_of_option(following, best))


def _of_option(atoms: tf.Tensor, option: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(atoms * tf.one_hot(option, atoms.shape[1])[..., None], axis=1)
