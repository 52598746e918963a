"""IMPALA (Espeholt et al., 2018): a policy gradient that V-trace corrects for policy lag.

It departs from the paper in these ways, besides those listed in `a2c`:
- Actors run exactly `policy_lag` policy versions behind, not as far behind as timing makes them.
- By default the trace also decays by a lambda below 1.
"""

import tensorflow as tf

from distrl.algorithms.a2c import A2C
from distrl.algorithms.policy_gradient import Prepared
from distrl.algorithms.settings.a2c import ImpalaConfig
from distrl.ops.returns import Outcomes, vtrace


class Impala(A2C):
    """A2C whose advantages and value targets come from V-trace."""

    settings: ImpalaConfig

    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns V-trace's advantages and value targets v, both [T, B] (Espeholt et al., 2018).

        ratio[t] = pi(a[t] | s[t]) / mu(a[t] | s[t]), where mu is the policy that acted
        rho[t] = min(ratio[t], rho_clip)
        c[t] = lambda * min(ratio[t], trace_clip)
        delta[t] = r[t] + gamma * V(s[t + 1]) - V(s[t])
        v[t] = V(s[t]) + rho[t] * delta[t] + gamma * c[t] * (v[t + 1] - V(s[t + 1]))
        advantage[t] = rho[t] * (r[t] + gamma * v[t + 1] - V(s[t]))
        """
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
