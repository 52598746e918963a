import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from hypothesis import given
from hypothesis import strategies as st

from distrl.networks.layers import MLP, Initializer
from distrl.networks.value import ValueNetwork
from distrl.ops.distributions import Categorical, Gaussian
from distrl.ops.moments import Moments
from distrl.ops.noise import standard_normal
from distrl.ops.optimizers import OPTIMIZERS
from distrl.ops.returns import Outcomes, generalized_advantages, n_step_returns, vtrace
from distrl.ops.value_losses import project_onto_support, quantile_loss

seeds = st.integers(0, 2**31)


def column(*values, dtype=np.float32):
    return tf.constant(np.array(values, dtype)[:, None])


@pytest.fixture(params=["eager", "compiled"])
def call(request):
    """Calls a function of `ops` in one of the two ways that it may run."""
    if request.param == "eager":
        return lambda function, *arguments: function(*arguments)
    return lambda function, *arguments: tf.function(function, jit_compile=True)(*arguments)


# Episodes of 2 steps (time limit), 2 (terminated) and 1 (both), and one that the sequence cuts.
OUTCOMES = Outcomes(
    reward=column(1, 1, 1, 1, 1, 1),
    terminated=column(0, 0, 0, 1, 1, 0, dtype=bool),
    truncated=column(0, 1, 0, 0, 1, 0, dtype=bool),
)
VALUES = column(2, 4, 2, 4, 2, 4), column(99, 10, 99, 10, 10, 20)
# With a discount of 0.5, the one-step errors are 1, 2, 1, -3, -1 and 7.


def test_advantages_bootstrap_at_time_limits_and_not_at_terminations(call):
    advantages = call(generalized_advantages, OUTCOMES, *VALUES, 0.5, 0.5)
    np.testing.assert_allclose(advantages[:, 0], [1.5, 2, 0.25, -3, -1, 7])


def test_vtrace_worked_out_by_hand(call):
    rho, trace = column(2, 0.5, 1, 0.1, 1, 0), column(1, 0.5, 0.5, 0.1, 1, 0)
    advantages, targets = call(vtrace, OUTCOMES, *VALUES, 0.5, rho, trace)
    # Corrections: 2 + 0.5 x 1, 1, 1 - 0.25 x 0.3, -0.3, -1 and 0.
    np.testing.assert_allclose(targets[:, 0], [4.5, 5, 2.925, 3.7, 1, 4], rtol=1e-6)
    np.testing.assert_allclose(advantages[:, 0], [3, 1, 0.85, -0.3, -1, 0], rtol=1e-6)


def test_n_step_returns_stop_at_the_ends_of_episodes_shorter_than_n(call):
    returns = call(n_step_returns, OUTCOMES, 0.5, 3)
    bootstrap = returns.at_last(OUTCOMES.following(*VALUES))
    total = returns.reward + returns.discount * bootstrap
    np.testing.assert_allclose(total[:, 0], [1.5 + 2.5, 1 + 5, 1.5, 1, 1, 1 + 10])


def test_a_distribution_is_projected_onto_its_neighbours_and_the_ends(call):
    points, mass = tf.constant([[-7, 0.5, 2, 3.5]]), tf.constant([[0.1, 0.4, 0.3, 0.2]])
    result = call(project_onto_support, points, mass, tf.constant([0.0, 2, 4]))
    np.testing.assert_allclose(result[0], [0.1 + 0.3, 0.1 + 0.3 + 0.05, 0.15], rtol=1e-6)


def test_the_quantile_loss_worked_out_by_hand(call):
    loss = call(quantile_loss, tf.constant([[0.0, 1]]), tf.constant([[0.5, 3]]))
    # At level 1/4 the errors are 0.5 and 3, and at level 3/4 they are -0.5 and 2.
    assert float(loss[0]) == pytest.approx((0.125 + 2.5) / 4 / 2 + (0.125 / 4 + 1.5 * 3 / 4) / 2)


@given(seeds, st.integers(1, 12), st.floats(0, 1), st.integers(1, 14))
def test_every_estimator_agrees_with_plain_recursion(seed, length, discount, n):
    rng = np.random.default_rng(seed)
    reward, value, final = rng.normal(size=(3, length, 2)).astype(np.float32)
    terminated, truncated = rng.random((2, length, 2)) < 0.2
    outcomes = Outcomes(*map(tf.constant, (reward, terminated, truncated)))

    def return_from(t, b, steps):
        if terminated[t, b]:
            return reward[t, b]
        if truncated[t, b] or t == length - 1:
            return reward[t, b] + discount * final[t, b]
        rest = value[t + 1, b] if steps == 1 else return_from(t + 1, b, steps - 1)
        return reward[t, b] + discount * rest

    def assert_returns(ours, steps):
        expected = [[return_from(t, b, steps) for b in range(2)] for t in range(length)]
        np.testing.assert_allclose(ours, expected, atol=1e-4)

    assert_returns(generalized_advantages(outcomes, value, final, discount, 1.0) + value, length)
    returns = n_step_returns(outcomes, discount, n)
    bootstrap = returns.at_last(outcomes.following(value, final))
    assert_returns(returns.reward + returns.discount * bootstrap, n)
    np.testing.assert_allclose(
        vtrace(outcomes, value, final, discount, 1.0, 0.7)[1],
        generalized_advantages(outcomes, value, final, discount, 0.7) + value,
        atol=1e-5,
    )


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=6), st.floats(-1e6, 1e6))
def test_merged_moments_equal_those_of_all_samples(seed, sizes, offset):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(offset, 3, (size, 2, 2)) for size in sizes]
    merged = Moments.empty((2, 2))
    for part in parts:
        merged = merged.merge(Moments.of(part))
    assert merged.size == sum(sizes)
    np.testing.assert_allclose(merged.mean, np.concatenate(parts).mean(0), atol=1e-8)
    np.testing.assert_allclose(merged.variance, np.concatenate(parts).var(0), atol=1e-6)


@given(seeds)
def test_distributions_agree_with_tensorflow_probability(seed):
    mean, action = np.random.default_rng(seed).normal(size=(2, 5, 3)).astype(np.float32)
    gaussian = tfp.distributions.MultivariateNormalDiag(mean, np.exp(mean[0]))
    categorical = tfp.distributions.Independent(tfp.distributions.Categorical(mean[:, None]), 1)
    for ours, theirs, sample in [
        (Gaussian(mean, mean[0]), gaussian, action),
        (Categorical.of(mean[:, None]), categorical, action.argmax(1)[:, None]),
    ]:
        np.testing.assert_allclose(ours.log_prob(sample), theirs.log_prob(sample), rtol=1e-4)
        np.testing.assert_allclose(ours.entropy() + np.zeros(5), theirs.entropy(), atol=1e-4)
        np.testing.assert_array_equal(ours.sample(0.0), theirs.mode())


def test_categorical_samples_follow_the_softmax():
    distribution = Categorical.of(tf.math.log([[0.7, 0.2, 0.1]]))
    samples = distribution.sample(Categorical.noise([1, 2], [50_000, 3]))
    np.testing.assert_allclose(
        np.bincount(tf.cast(samples, tf.int32)) / 50_000, [0.7, 0.2, 0.1], atol=0.01
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_extreme_logits_and_masks_give_finite_results_and_gradients(compiled):
    @tf.function(jit_compile=compiled)
    def results(logits, legal):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            distribution = Categorical.of(logits, legal)
            scores = distribution.log_prob(tf.ones((4, 1))) + distribution.entropy()
        return distribution.sample(0.0), scores, tape.gradient(scores, logits)

    logits = tf.constant([[[3e38, -3e38, 0]], [[np.inf, -np.inf, 0]], [[9, -3e38, 0]], [[1, 2, 3]]])
    legal = tf.constant([[[1, 1, 1]], [[1, 1, 1]], [[0, 1, 0]], [[0, 0, 0]]]) == 1
    mode, scores, gradient = results(logits, legal)
    assert mode.numpy()[:3, 0].tolist() == [0, 0, 1]
    assert np.isfinite(scores).all() and np.isfinite(gradient).all()


KERAS = {
    "adam": ("Adam", {"epsilon": 1e-5}),
    "adamw": ("AdamW", {"epsilon": 1e-5, "weight_decay": 0.01}),
    "rmsprop": ("RMSprop", {"epsilon": 1e-12, "rho": 0.99}),
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
}


@pytest.mark.parametrize("max_norm", [None, 0.5])
@pytest.mark.parametrize("name", KERAS)
def test_optimizers_agree_with_keras(name, max_norm):
    ours, theirs = tf.Variable([[1.0, -2.0]]), tf.Variable([[1.0, -2.0]])
    optimizer, (kind, options) = OPTIMIZERS[name](name, [ours], max_norm), KERAS[name]
    keras = getattr(tf.keras.optimizers, kind)(0.1, global_clipnorm=max_norm, **options)
    for gradient in np.random.default_rng(0).normal(size=(20, 1, 2)).astype(np.float32):
        norm = optimizer.apply([tf.constant(gradient)], tf.constant(0.1))
        keras.apply_gradients([(tf.constant(gradient), theirs)])
        assert norm.numpy() == pytest.approx(math.hypot(*gradient[0]))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.slow
def test_soap_fits_correlated_inputs_that_hold_adam_back():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.logspace(0, -2, 8)
    inputs, wanted = np.float32(rng.normal(size=(64, 8)) @ mixing.T), rng.normal(size=(8, 3))

    def error_after_training(name, rate):
        kernel = tf.Variable(tf.zeros([8, 3]))
        optimizer = OPTIMIZERS[name](name, [kernel], None)
        step = tf.function(lambda r: optimizer.apply([inputs.T @ inputs @ (kernel - wanted)], r))
        for number in range(1000):
            step(tf.constant(rate * (1 - number / 1000)))
            if number % 10 == 0:
                optimizer.refresh()
        return np.abs(kernel - wanted).max()

    with_adam = min(error_after_training("adam", rate) for rate in (0.03, 0.1))
    assert error_after_training("soap", 0.03) < with_adam / 10


@given(seeds, st.integers(1, 5), st.integers(1, 5))
def test_new_bases_keep_soap_s_momentum_and_the_sum_of_its_squares(seed, inputs, outputs):
    optimizer = OPTIMIZERS["soap"]("soap", [tf.Variable(tf.zeros([inputs, outputs]))], None)
    slots = {variable.name.split("/")[1]: variable for variable in optimizer.variables}

    def moments():
        mean = slots["input_basis"] @ slots["mean"] @ tf.transpose(slots["output_basis"])
        return np.append(mean, np.sum(slots["square"]))

    for gradient in np.random.default_rng(seed).normal(size=(3, inputs, outputs)):
        optimizer.apply([tf.constant(gradient, tf.float32)], tf.constant(0.1))
        before = moments()
        optimizer.refresh()
        np.testing.assert_allclose(moments(), before, atol=1e-5)


def test_soap_keeps_no_covariance_of_a_wide_kernel_or_a_convolution():
    targets = [tf.Variable(tf.zeros(shape)) for shape in ([257, 4], [3, 3, 4, 4], [4])]
    assert not [v for v in OPTIMIZERS["soap"]("soap", targets, None).variables if "basis" in v.name]


@given(seeds, st.floats(0.1, 1e3))
def test_rescaling_values_keeps_predictions_and_normalizes_targets(seed, scale):
    rng = np.random.default_rng(seed)
    network = ValueNetwork(MLP("value", [3, 8, 1], "tanh", Initializer(rng), output_gain=1.0))
    features = rng.normal(size=(5, 3)).astype(np.float32)
    before, returns = network(features), tf.constant(rng.normal(scale, scale, 50), tf.float32)
    network.rescale(returns)
    normalized = network.normalize(returns).numpy()
    assert (normalized.mean(), normalized.std()) == pytest.approx((0, 1), abs=1e-4)
    network.rescale(2 * returns)
    np.testing.assert_allclose(network(features), before, atol=1e-5 * max(scale, 1))


def test_noise_is_standard_normal_and_follows_its_seed():
    first, again, other = (
        standard_normal((50_000, 2, 3), tf.constant(seed)).numpy()
        for seed in ([1, 2], [1, 2], [1, 3])
    )
    assert (first == again).all() and np.isfinite(first).all()
    quantiles = np.quantile(first, [0.001, 0.1587, 0.5, 0.8413, 0.999])
    np.testing.assert_allclose(quantiles, [-3.09, -1, 0, 1, 3.09], atol=0.05)
    columns = np.concatenate([first, other], axis=1).reshape(50_000, -1)
    np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(12), atol=0.02)
