import contextlib
import json
import math
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from distrl.algorithms import resolve
from distrl.algorithms.policy_gradient import Steps
from distrl.algorithms.ppo import PPO
from distrl.core.sequence_batch import empty_sequence
from distrl.core.spaces import ActionSpace, Box, Space, Spaces
from distrl.learner.update import Update
from distrl.networks.encoder import Features
from distrl.policies.actor_critic import Subsequences
from tests.commands import REPOSITORY

SPACES = Spaces(Space(Box(-np.ones(3), np.ones(3))), ActionSpace(Box(-np.ones(2), np.ones(2))))
SMALL = {
    "initial_action_std": 0.5,
    "num_envs": 4,
    "collect_sequence_length": 16,
    "minibatch_size": 16,
    "num_epochs": 3,
}


def make(**settings):
    return PPO(resolve.from_dict(SMALL | settings), SPACES)


def batch_from(policy):
    rng, batch = np.random.default_rng(0), empty_sequence(SPACES, policy.state_spec, 16, 4)
    for column in (*batch.observation, *batch.final_observation, batch.reward):
        column[:] = rng.normal(size=column.shape)
    batch.terminated[5, 0] = batch.truncated[9, 1] = True
    state = tuple(tf.zeros([64, *spec.shape]) for spec in policy.state_spec)
    step = policy.step(batch.observation, state, policy.noise([1, 2], [64], None))
    batch.action[:] = np.reshape(step.action, batch.action.shape)
    batch.log_prob[:] = np.reshape(step.log_prob, batch.log_prob.shape)
    return batch


def weights_after_one_iteration(algorithm, strategy=None):
    batch = batch_from(algorithm.policy)
    Update(algorithm, strategy, batch)(batch, 0, 0)
    return np.concatenate([np.ravel(variable) for variable in algorithm.network_variables])


def test_the_loss_worked_out_by_hand():
    ppo = make(value_clipping=0.5, entropy_regularization=0.1, value_pred_loss_coef=2.0)
    features, action = tf.zeros((4, 3)), tf.zeros((4, 2))  # Means and values are then 0.
    log_prob = -2 * math.log(0.5 * math.sqrt(2 * math.pi))
    ratios = tf.constant([1.5, 0.5, 1.5, 1.1])
    steps = Steps(
        action,
        old_log_prob=log_prob - tf.math.log(ratios),
        advantage=tf.constant([1.0, -1.0, -1.0, 1.0]),
        old_value=tf.constant([0.0, 2.0, 2.0, 0.0]),
        value_target=tf.constant([1.0, -1.0, 2.0, 0.0]),
    )
    subsequences = Subsequences(Features((features,), ()), tf.zeros(4, tf.bool), ())
    samples = tf.nest.map_structure(lambda column: column[:, None], (subsequences, steps))
    loss, metrics = ppo.loss(samples, ppo.scheduled(0))
    policy_loss = -(1.2 - 0.8 - 1.5 + 1.1) / 4
    value_loss = (1 + 2.5**2 + 4 + 0) / 4
    entropy = 1 - log_prob
    assert float(metrics["policy_loss"]) == pytest.approx(policy_loss, abs=1e-6)
    assert float(metrics["value_loss"]) == pytest.approx(value_loss)
    assert float(metrics["clip_fraction"]) == 0.75
    assert float(loss) == pytest.approx(policy_loss + 2 * value_loss - 0.1 * entropy)


def test_the_first_importance_ratio_is_one():
    ppo = make(minibatch_size=None, num_epochs=1)
    batch = batch_from(ppo.policy)
    metrics = Update(ppo, None, batch)(batch, 0, 0)
    assert metrics["kl"] == pytest.approx(0, abs=1e-6) and metrics["clip_fraction"] == 0


def test_advantages_far_smaller_than_earlier_returns_are_not_scaled_up_to_one():
    ppo = make(normalize_rewards=False)
    batch = batch_from(ppo.policy)

    def spread(scale):
        scaled = tf.nest.map_structure(tf.constant, batch._replace(reward=scale * batch.reward))
        (_, (_, steps)), _ = ppo.prepare(scaled)
        return np.std(steps.advantage)

    assert spread(1000.0) == pytest.approx(1, rel=1e-4)
    assert max(spread(1.0) for _ in range(100)) < 0.5


def test_each_epoch_is_a_permutation_of_its_own():
    update = Update(make(), None, empty_sequence(SPACES, (), 16, 4))
    epochs = np.concatenate([update.randomness(i)[0].reshape(3, 64) for i in range(2)])
    assert (np.sort(epochs) == np.arange(64)).all()
    assert len(np.unique(epochs, axis=0)) == 6


def weights_after_eager_steps(ppo, epochs):
    """`epochs` has the sample numbers [epoch, minibatch, 1, sample]."""
    batch, (objective,) = batch_from(ppo.policy), ppo.objectives
    ppo.current = scheduled = ppo.scheduled(0)
    prepared, _ = ppo.prepare(tf.nest.map_structure(tf.constant, batch))
    for epoch in epochs:
        samples = ppo.samples(prepared, None)
        for (indices,) in epoch:
            minibatch = tf.nest.map_structure(lambda x, i=indices: tf.gather(x, i), samples)
            with tf.GradientTape() as tape:
                loss, _ = ppo.loss(minibatch, scheduled)
            gradients = tape.gradient(loss, objective.optimizer.targets)
            objective.optimizer.apply(gradients, scheduled["learning_rate"])
    return np.concatenate([variable.numpy().ravel() for variable in ppo.network_variables])


@pytest.mark.slow
def test_the_compiled_update_equals_plain_eager_steps():
    epochs = Update(make(), None, empty_sequence(SPACES, (), 16, 4)).randomness(0)[0]
    expected = weights_after_eager_steps(make(), epochs)
    np.testing.assert_allclose(weights_after_one_iteration(make()), expected, atol=1e-4)


def test_the_learning_rate_decays_linearly():
    ppo = make(learning_rate=0.4, num_iterations=4)
    assert [ppo.scheduled(64 * i)["learning_rate"] for i in range(4)] == pytest.approx(
        [0.4, 0.3, 0.2, 0.1]
    )


@pytest.mark.slow
def test_every_setting_of_the_update_changes_it():
    base, epochs = (
        {"learning_rate": 0.01, "optimizer": "adam"},
        [np.arange(64).reshape(4, 1, 16)] * 2,
    )
    changes = [
        {},
        {"importance_ratio_clipping": 0},
        {"lambda_value": 0.5},
        {"value_lambda": 0.5},
        {"discount_factor": 0.5},
        {"use_gae": False},
        {"use_td_lambda_return": False},
        {"entropy_regularization": 0.5},
        {"value_pred_loss_coef": 0.01},
        {"gradient_clipping": None},
        {"value_clipping": 0.01},
        {"recompute_advantages": False},
        {"clip_schedule": "0.01"},
    ]
    results = np.array([weights_after_eager_steps(make(**base | each), epochs) for each in changes])
    distances = np.abs(results[:, None] - results[None]).max(axis=-1)
    assert (distances + np.eye(len(changes)) > 1e-3).all()


@pytest.mark.slow
def test_a_scheduled_discount_acts_as_the_plain_one_of_that_moment():
    scheduled = weights_after_one_iteration(make(discount_schedule="linear(0.5, 1)"))
    plain = weights_after_one_iteration(make(discount_factor=0.5))
    np.testing.assert_allclose(scheduled, plain, atol=1e-5)


def replica_report(count, own):
    """Runs in a process of its own, since devices can be set up only once."""
    from distrl.launch.devices import open_devices

    settings = {"strategy": "mirrored", "num_replicas": count}
    strategy = open_devices(contextlib.ExitStack(), resolve.from_dict(SMALL | settings)).strategy
    with strategy.scope():
        ppo = make(**own, discount_schedule="0.99")
    update = Update(ppo, strategy, batch := batch_from(ppo.policy))
    update(batch, 0, 0)
    weights = np.concatenate([np.ravel(variable) for variable in ppo.network_variables])
    copies = [strategy.experimental_local_results(variable) for variable in ppo.variables]
    graph = update.program.graph
    definition = graph.as_graph_def(add_shapes=True)
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    shapes = [shape for node in nodes for shape in node.attr["_output_shapes"].list.shape]
    kinds = [node.attr["T"].type for node in nodes]
    report = {
        "weights": weights.tolist(),
        "copies": len(copies[0]),
        "copies_agree": all(np.array_equal(each[0], copy) for each in copies for copy in each),
        "operations": sorted({node.op for node in nodes}),
        "static": all(dim.size >= 0 for shape in shapes for dim in shape.dim),
        "types": sorted({tf.as_dtype(kind).name for kind in kinds if kind}),
    }
    print(json.dumps(report))


@pytest.mark.parametrize(
    ("count", "network", "optimizer"), [(1, "mlp", "soap"), (2, "lstm", "adam"), (4, "mlp", "adam")]
)
def test_replicas_make_the_same_update_from_operations_that_a_tpu_has(count, network, optimizer):
    own = {"network": network, "optimizer": optimizer, "train_sequence_length": 4}
    code = f"from tests.test_ppo import replica_report; replica_report({count}, {own})"
    run = subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    report = json.loads(run.stdout)
    expected = weights_after_one_iteration(make(**own))
    np.testing.assert_allclose(report["weights"], expected, atol=2e-5)
    assert report["copies"] == count and report["copies_agree"]
    assert report["static"] and set(report["types"]) <= {
        "float32",
        "int32",
        "bool",
        "resource",
        "variant",
    }
    host_only = ("Reverb", "PyFunc", "Summary", "Print", "String", "Assert")
    assert not [op for op in report["operations"] if any(word in op for word in host_only)]


def test_on_one_device_an_iteration_is_one_xla_program():
    program = Update(make(), None, empty_sequence(SPACES, (), 16, 4)).program
    assert program.function_def.attr["_XlaMustCompile"].b
