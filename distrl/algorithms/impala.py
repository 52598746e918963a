"""IMPALA (Espeholt et al., 2018): a policy gradient that V-trace corrects for old actors.

Departures, besides those of `policy_gradient`: actors run a fixed `policy_lag` behind, not as far
as they happen to, and by default advantages are normalized and the trace decays by lambda.
"""

import tensorflow as tf

from distrl.algorithms.policy_gradient import PolicyGradient, Prepared
from distrl.core.algorithm import Objective
from distrl.core.config import Config
from distrl.core.learning_config import ImpalaConfig
from distrl.core.spaces import Spaces
from distrl.ops.returns import Outcomes, vtrace


class Impala(PolicyGradient):
    settings: ImpalaConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.objectives = [Objective(self.loss, self.make_optimizer(self.model.weights))]

    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        settings, (batch, pieces, value, final_value) = self.settings, prepared
        ratio = tf.exp(self.model.log_probs(pieces, batch.action) - batch.log_prob)
        return vtrace(
            Outcomes.of(batch),
            value,
            final_value,
            float(settings.discount_factor),
            rho=tf.minimum(ratio, settings.rho_clip),
            trace=tf.minimum(ratio, settings.trace_clip) * settings.lambda_value,
        )
