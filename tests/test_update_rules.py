"""Checks update rules against values worked out by hand or restated in NumPy.

Every network here is one linear layer whose weights the test sets, and everything runs eagerly.
"""

import math

import numpy as np
import pytest
import tensorflow as tf

from distrl.algorithms import resolve
from distrl.algorithms.dqn import DQN
from distrl.algorithms.impala import Impala
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.sac import SAC
from distrl.algorithms.td3 import TD3
from distrl.core.policy import name_of
from distrl.core.sequence_batch import empty_sequence
from distrl.core.spaces import ActionSpace, Box, Discrete, Space, Spaces
from distrl.networks.encoder import Features

OBSERVATION = Space(Box(-np.ones(1), np.ones(1)))
THREE_OPTIONS = Spaces(OBSERVATION, ActionSpace(Discrete(np.array(0), np.array(2))))
# The bounds are not -1 and 1, so that the environment's units differ from the networks'.
TWO_NUMBERS = Spaces(OBSERVATION, ActionSpace(Box(np.zeros(2), np.full(2, 4.0))))


def make(kind, spaces, **settings):
    plain = {"value_fc_layers": (), "normalize_rewards": False, "optimizer": "sgd"}
    if kind is not DQN:
        plain["actor_fc_layers"] = ()
    return kind(resolve.from_dict({"algorithm": kind.__name__.lower()} | plain | settings), spaces)


def variable(algorithm, name):
    return {name_of(each): each for each in algorithm.network_variables}[name]


def set_layer(algorithm, network, *, bias, kernel=0.0):
    """Sets a linear network. A critic's inputs are the observation and then the action."""
    for part, value in {"kernel": kernel, "bias": bias}.items():
        weights = variable(algorithm, f"{network}/0/{part}")
        weights.assign(np.broadcast_to(np.float32(value), weights.shape))


def transitions(action, *, reward=0.0, discount=0.5, noise=()):
    """Returns a transition from the observation 0 to the observation 1 for each action."""
    ones = tf.ones(len(action))
    return Transitions(
        features=Features((0 * ones[:, None],), ()),
        action=tf.constant(action, tf.float32),
        reward=ones * reward,
        discount=ones * discount,
        next_features=Features((ones[:, None],), ()),
        weight=ones,
        noise=tf.constant(noise, tf.float32),
    )


def train_step(objective, batch, learning_rate):
    with tf.GradientTape() as tape:
        loss, metrics = objective.loss(batch, {})
    gradients = tape.gradient(loss, objective.optimizer.targets, unconnected_gradients="zero")
    objective.optimizer.apply(gradients, learning_rate)
    objective.after_step()
    return metrics | {"loss": loss}


# IMPALA

POLICY = np.array([0.5, 0.3, 0.2])


def impala_estimates(observation, action, behaviour_prob, reward, **settings):
    """Returns the advantages and value targets of one sequence, for V(s) = s and pi = POLICY."""
    impala = make(Impala, THREE_OPTIONS, **settings)
    set_layer(impala, "policy", bias=np.log(POLICY))
    set_layer(impala, "value", kernel=1, bias=0)
    batch = empty_sequence(THREE_OPTIONS, (), len(reward), 1)
    batch.observation[0][:, 0, 0] = observation[:-1]
    batch.final_observation[0][-1] = observation[-1]
    batch.action[:, 0, 0], batch.log_prob[:, 0] = action, np.log(behaviour_prob)
    batch.reward[:, 0] = reward
    _, metrics = impala.prepare(tf.nest.map_structure(tf.constant, batch))
    return np.ravel(metrics["advantages"]), np.ravel(metrics["returns"])


def test_impala_clips_the_ratios_of_a_lagging_policy_at_two_separate_limits():
    advantage, target = impala_estimates(
        observation=[1, 2, 0, 4],
        action=[0, 2, 1],
        behaviour_prob=[0.125, 0.4, 0.1],
        reward=[1, 3, -1],
        discount_factor=0.5,
        lambda_value=1.0,
        rho_clip=2.0,
        trace_clip=1.5,
    )
    # The ratios are 4, 0.5 and 3, so rho is 2, 0.5, 2 and c is 1.5, 0.5, 1.5. Each TD error is 1.
    # From the end, v - V is 2, then 0.5 + 0.5 * 0.5 * 2 = 1, then 2 + 0.5 * 1.5 * 1 = 2.75.
    assert target == pytest.approx([3.75, 3, 2], abs=1e-5)
    assert advantage == pytest.approx([2 * (1 + 0.5 * 1), 0.5 * (1 + 0.5 * 2), 2], abs=1e-5)


@pytest.mark.parametrize(("rho_clip", "trace_clip"), [(1.0, 1.0), (1.6, 0.8)])
def test_impala_agrees_with_the_sum_that_defines_vtrace(rho_clip, trace_clip):
    rng, length, gamma, lambda_value = np.random.default_rng(0), 12, 0.9, 0.8
    value, reward = rng.normal(size=length + 1), rng.normal(size=length)
    behaviour = np.array([0.2, 0.25, 0.55])  # The ratios are 2.5, 1.2 and 0.36.
    action = rng.permutation(length) % 3
    advantage, target = impala_estimates(
        value,
        action,
        behaviour[action],
        reward,
        discount_factor=gamma,
        lambda_value=lambda_value,
        rho_clip=rho_clip,
        trace_clip=trace_clip,
    )
    ratio = (POLICY / behaviour)[action]
    rho, c = np.minimum(ratio, rho_clip), lambda_value * np.minimum(ratio, trace_clip)
    delta = rho * (reward + gamma * value[1:] - value[:-1])
    v = value + [
        sum(gamma ** (t - s) * c[s:t].prod() * delta[t] for t in range(s, length))
        for s in range(length + 1)
    ]
    assert target == pytest.approx(v[:-1], abs=1e-5)
    assert advantage == pytest.approx(rho * (reward + gamma * v[1:] - value[:-1]), abs=1e-5)


# SAC

SAC_NOISE = np.random.default_rng(0).normal(size=(8, 2, 2))  # [N, next or own action, A]


def squashed_gaussian(mean, log_std, noise):
    """Returns actions [N, A] and their log-probabilities [N], by the change of variables."""
    action = np.tanh(mean + math.exp(log_std) * noise)
    log_density = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    return action, (log_density - np.log(1 - action**2)).sum(axis=1)


@pytest.mark.parametrize(
    ("log_std", "target_entropy", "direction"),
    [(-1.0, None, -1), (-4.0, None, +1), (-1.0, 1.3, +1), (-4.0, -8.0, -1)],
)
def test_sac_s_temperature_falls_above_the_target_entropy_and_rises_below_it(
    log_std, target_entropy, direction
):
    sac = make(SAC, TWO_NUMBERS, initial_temperature=0.5, target_entropy=target_entropy)
    set_layer(sac, "policy", bias=[0.2, 0.2, log_std, log_std])
    for critic in ("critic_0", "critic_1"):
        set_layer(sac, critic, bias=3)
    metrics = train_step(sac.objectives[1], transitions(np.ones((8, 2)), noise=SAC_NOISE), 0.1)

    entropy = -squashed_gaussian(0.2, log_std, SAC_NOISE[:, 1])[1].mean()
    excess = entropy - (-2 if target_entropy is None else target_entropy)
    change = float(variable(sac, "log_temperature")) - math.log(0.5)
    assert np.sign(change) == direction
    assert change == pytest.approx(-0.1 * excess, abs=1e-5)
    assert float(metrics["loss"]) == pytest.approx(-3 - 0.5 * entropy, abs=1e-5)


def test_sac_s_critic_target_has_the_discounted_entropy_bonus_of_the_next_action():
    sac = make(SAC, TWO_NUMBERS, initial_temperature=0.3)
    set_layer(sac, "policy", kernel=[0.4, 0.4, 0, 0], bias=[0, 0, -1, -1])
    set_layer(sac, "critic_0", bias=1)
    set_layer(sac, "critic_1", bias=-1)
    set_layer(sac, "target_critic_0", kernel=[[2], [1], [0]], bias=0)
    set_layer(sac, "target_critic_1", kernel=[[2], [0], [1]], bias=0)
    discount = np.array([0.9] * 7 + [0])  # The last transition ends its episode.
    batch = transitions(np.ones((8, 2)), reward=0.5, discount=discount, noise=SAC_NOISE)

    action, log_prob = squashed_gaussian(0.4, -1, SAC_NOISE[:, 0])
    soft_value = 2 + action.min(axis=1) - 0.3 * log_prob
    target = 0.5 + discount * soft_value
    loss = np.mean([(1 - target) ** 2, (-1 - target) ** 2])
    assert sac.next_value(batch).numpy() == pytest.approx(soft_value, abs=1e-5)
    assert float(sac.critic_loss(batch, {})[0]) == pytest.approx(loss, rel=1e-5)


# TD3


def td3_case(target_action, normal):
    """Returns TD3 with a constant target actor, and a transition for each row of `normal`."""
    td3 = make(TD3, TWO_NUMBERS, target_policy_noise=0.1, target_policy_noise_clip=0.3)
    set_layer(td3, "target_policy", bias=np.arctanh(target_action))
    noise = np.stack([normal, np.zeros_like(normal)], axis=1)
    return td3, transitions(np.full_like(normal, 3), reward=1.0, noise=noise)


def test_td3_scales_its_target_noise_and_then_clips_it():
    td3, batch = td3_case([0.5, -0.2], normal=[[0, 0], [1, -2], [5, -5]])
    expected = [[0.5, -0.2], [0.6, -0.4], [0.8, -0.5]]
    np.testing.assert_allclose(td3.next_action(batch), expected, atol=1e-6)


def test_td3_clips_the_noisy_next_action_to_the_action_bounds():
    td3, batch = td3_case([0.9, -0.9], normal=[[2, -2], [-2, 2]])
    np.testing.assert_allclose(td3.next_action(batch), [[1, -1], [0.7, -0.7]], atol=1e-6)


def test_td3_bootstraps_from_the_lower_target_critic_at_the_noisy_action():
    td3, batch = td3_case([0.5, 0.5], normal=[[1, -1], [-5, 2]])
    for critic in ("critic_0", "critic_1"):
        set_layer(td3, critic, kernel=[[0], [1], [1]], bias=0)
    set_layer(td3, "target_critic_0", kernel=[[0], [1], [0]], bias=0)
    set_layer(td3, "target_critic_1", kernel=[[0], [0], [1]], bias=0)
    # The next actions are (0.6, 0.4) and (0.2, 0.7), so the targets are 1 + 0.5 * (0.4, 0.2).
    # The action taken, (3, 3), is (0.5, 0.5) to the critics, which value it at 1.
    assert float(td3.critic_loss(batch, {})[0]) == pytest.approx((0.2**2 + 0.1**2) / 2, abs=1e-6)


# Double Q-learning


@pytest.mark.parametrize(
    ("settings", "next_value"), [({}, 2), ({"double_q": False}, 6)], ids=["double_q", "nodouble_q"]
)
def test_the_online_network_picks_the_next_action_only_with_double_q(settings, next_value):
    dqn = make(DQN, THREE_OPTIONS, dueling=False, **settings)
    # The online values are (1, 0, 0) now and (1, 5, 3) next, so that network picks action 1.
    set_layer(dqn, "q", kernel=[0, 5, 3], bias=[1, 0, 0])
    # The target's next values are (4, 2, 6), so it picks action 2.
    set_layer(dqn, "target", kernel=[4, 2, 6], bias=0)
    batch = transitions([[0]], reward=2.0, discount=0.5)
    td_error = 2 + 0.5 * next_value - 1
    assert dqn.abs_td_error(batch).numpy() == pytest.approx([td_error])
    assert float(dqn.loss(batch, {})[0]) == pytest.approx(td_error**2)


# Target networks


def target_history(algorithm, online, target):
    """Returns the target's bias after each of 7 train steps, at which the online bias is 1 to 7."""
    set_layer(algorithm, target, bias=0)
    history = []
    for step in range(1, 8):
        set_layer(algorithm, online, bias=step)
        for objective in algorithm.objectives:
            if step % objective.period == 0:
                objective.after_step()
        history.append(float(variable(algorithm, f"{target}/0/bias")[0]))
    return history


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 0, 3, 3, 3, 6, 6]),
        ({"target_update_tau": 1.0}, [0, 0, 3, 3, 3, 6, 6]),
        ({"target_update_tau": 0.25}, [0, 0, 0.75, 0.75, 0.75, 2.0625, 2.0625]),
    ],
    ids=["default_tau", "tau_1", "tau_0.25"],
)
def test_a_target_network_moves_by_tau_once_in_each_period(settings, expected):
    dqn = make(DQN, THREE_OPTIONS, target_update_period=3, **settings)
    assert target_history(dqn, "q", "target") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "online", "expected"),
    [
        (SAC, "critic_1", [0, 0, 1.5, 1.5, 1.5, 3.75, 3.75]),
        (TD3, "critic_1", [0, 0, 0, 0, 0, 3, 3]),
        (TD3, "policy", [0, 0, 0, 0, 0, 3, 3]),
    ],
    ids=["sac_critic", "td3_critic", "td3_actor"],
)
def test_the_target_period_counts_critic_steps_in_sac_and_actor_steps_in_td3(
    kind, online, expected
):
    settings = {"actor_update_period": 2, "target_update_period": 3, "target_update_tau": 0.5}
    algorithm = make(kind, TWO_NUMBERS, **settings)
    assert target_history(algorithm, online, f"target_{online}") == pytest.approx(expected)
