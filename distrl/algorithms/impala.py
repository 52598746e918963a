"""IMPALA (Espeholt et al., 2018): a policy gradient that V-trace corrects for old actors.

Departures, besides those of `a2c`: actors run a fixed `policy_lag` behind, not as far
as they happen to, and by default the trace decays by lambda.
"""

import tensorflow as tf

from distrl.algorithms.a2c import A2C
from distrl.algorithms.policy_gradient import Prepared
from distrl.algorithms.settings.a2c import ImpalaConfig
from distrl.ops.returns import Outcomes, vtrace


class Impala(A2C):
    settings: ImpalaConfig

    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        settings, (batch, subsequences, value, final_value) = self.settings, prepared
        ratio = tf.exp(self.model.log_probs(subsequences, batch.action) - batch.log_prob)
        return vtrace(
            Outcomes.of(batch),
            value,
            final_value,
            float(settings.discount_factor),
            rho=tf.minimum(ratio, settings.rho_clip),
            trace=tf.minimum(ratio, settings.trace_clip) * settings.lambda_value,
        )
