"""Deep Q-learning (Mnih et al., 2015).

By default it uses double Q-learning (van Hasselt et al., 2016) and a dueling network
(Wang et al., 2016).

It departs from the papers in these ways, besides those listed in `q_learning`:
- By default the target network moves a little at every train step, with no periodic copy.
- The value and advantage streams of the dueling network separate only at the last layer.
- TD errors are squared. The Huber loss nearly ignores a rare, large error, such as that of a fall.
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
    """Learns Q for one Discrete action, and explores epsilon-greedily.

    The network outputs K numbers, called atoms, for each action. Here K is 1, and the atom is
    Q(s, a). A distributional subclass overrides `num_atoms`, `errors` and, if needed, `values`.
    """

    settings: DQNConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        if spaces.action.bounds.size or len(spaces.action.options) != 1:
            raise FatalError(
                f"--algorithm={config.algorithm} needs one Discrete action, not {spaces.action}. "
                "Use sac or td3 for Box actions, or ppo for any action space."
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
        """K, the number of network outputs for each action."""
        return 1

    def values(self, atoms: tf.Tensor) -> tf.Tensor:
        """Returns the action values [...] that `atoms` [..., K] represent."""
        return tf.reduce_mean(atoms, axis=-1)

    def errors(self, atoms: tf.Tensor, next_atoms: tf.Tensor, batch: Transitions) -> tf.Tensor:
        """Returns each transition's loss [N]: the squared TD error (Mnih et al., 2015).

            (Q(s, a) - R - d * Q_target(s', a*))^2

        `atoms` [N, K] are the online network's for (s, a), and `next_atoms` [N, K] are the target
        network's for (s', a*). `Transitions` defines s, a, R, d and s', and `loss` defines a*.
        """
        return tf.square(atoms[:, 0] - batch.reward - batch.discount * next_atoms[:, 0])

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        return Exploration(random=self.schedules["epsilon"](env_steps))

    def loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        """Returns the mean of `errors`, weighted by `batch.weight`, and the metric `q_value`.

        The next action a* is the legal action that maximizes Q(s', .) with `double_q` (van Hasselt
        et al., 2016), and Q_target(s', .) without. The metric `q_value` is in the environment's
        reward units.
        """
        atoms, next_atoms = self._atoms(batch)
        loss = tf.reduce_mean(batch.weight * self.errors(atoms, next_atoms, batch))
        return loss, {"q_value": tf.reduce_mean(self.values(atoms)) * self.reward_scale.value}

    def abs_td_error(self, transitions: Transitions) -> tf.Tensor:
        value, next_value = map(self.values, self._atoms(transitions))
        return tf.abs(transitions.reward + transitions.discount * next_value - value)

    def _atoms(self, batch: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the online atoms of (s, a) and the target atoms of (s', a*), both [N, K]."""
        following = self.target.network(batch.next_features)
        selector = self.network(batch.next_features) if self.settings.double_q else following
        best = best_option(self.values(selector), batch.next_features)
        taken = _of_option(self.network(batch.features), tf.cast(batch.action[:, 0], tf.int32))
        return taken, tf.stop_gradient(_of_option(following, best))


def _of_option(atoms: tf.Tensor, option: tf.Tensor) -> tf.Tensor:
    """Selects [N, K] from `atoms` [N, options, K], by each row's `option` [N]."""
    return tf.reduce_sum(atoms * tf.one_hot(option, atoms.shape[1])[..., None], axis=1)
