import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from distrl.acting.rollout import Rollout
from distrl.config.model_config import ModelConfig
from distrl.core.policy import Exploration, NamedVariables, cleared, name_of
from distrl.errors import FatalError
from distrl.export import saved
from distrl.export.exporter import Exporter
from distrl.networks.layers import Initializer
from distrl.networks.memory import LSTM
from distrl.ops.loops import merged
from distrl.ops.moments import Moments
from distrl.ops.variables import is_trained
from distrl.storage.files import LocalFolder
from tests.in_process import Run

CUE = "tests.sample_tasks:Cue"
NESTED = {"observation": "nested", "action": "nested", "delay": 6}
SMALL = {"num_envs": 3, "collect_sequence_length": 12, "minibatch_size": None, "memory_size": 8}
FEEDBACK = {"use_previous_action": True, "use_previous_reward": True}
MODELS = {
    "separate_cnns": {"frame_stack": 3, "share_torso": False},
    "joint": {"network": "mlp", "shared_fc_layers": [8], "actor_fc_layers": [], **FEEDBACK},
    "lstm": {"network": "lstm", "memory_layers": 2, "frame_stack": 2, **FEEDBACK},
    "transformer": {"network": "transformer", "memory_length": 3, "memory_layers": 2},
    "keras": {"network": "lstm", "torso": "tests.sample_tasks:torso", **FEEDBACK},
}


@pytest.fixture(scope="module", params=MODELS)
def run(request):
    """Its episodes are cut after 5 steps, and its weights are far from their small first ones."""
    settings = SMALL | MODELS[request.param] | {"train_sequence_length": 4, "max_episode_steps": 5}
    run = Run(CUE, env_kwargs=NESTED, **settings)
    for variable in run.algorithm.objectives[0].optimizer.targets:
        variable.assign_add(run.rng.normal(0, 0.1, variable.shape))
    run.collect()  # The next sequence starts mid-episode.
    return run


@pytest.mark.slow
def test_training_sees_what_the_actor_saw_and_values_what_followed_a_cut(run):
    model, batch = run.algorithm.model, tf.nest.map_structure(tf.constant, run.collect())
    subsequences, final_value = tf.function(model.read, autograph=False)(batch)
    log_prob = model(subsequences)[0].log_prob(merged(model.cut(batch.action)))
    np.testing.assert_allclose(log_prob, merged(model.cut(batch.log_prob)), rtol=1e-4, atol=1e-4)

    value, state = model.values(subsequences, batch.reward.shape), [part[0] for part in batch.state]
    noise = run.policy.noise(tf.constant([0, 0]), [3], Exploration())
    assert batch.truncated.numpy().any()
    for t in range(12):
        now = tf.nest.map_structure(lambda column, t=t: column[t], batch._replace(state=()))
        np.testing.assert_allclose(value[t], model.value_at(now.observation, state), atol=1e-4)
        state = run.policy.step(now.observation, state, noise).state
        if t == 11 or now.truncated[0]:
            expected = model.value_at(now.final_observation, state)
            np.testing.assert_allclose(final_value[t], expected, atol=1e-4)
        state = cleared(state, now.truncated)


@pytest.mark.slow
def test_an_export_takes_raw_observations_and_acts_as_the_policy_does(run, tmp_path):
    folder, spaces = LocalFolder(str(tmp_path)), run.task.spaces
    Exporter(run.policy, spaces, None).export(folder, "policy", 0, 0, 0.0)
    loaded = saved.LoadedPolicy(folder, "policy")
    run.episodes.start(run.rng)
    batch = Rollout(run.policy, spaces, 12, 3, greedy=True)(run.episodes, run.rng)
    first, reward = np.ones(3, bool), np.zeros(3)
    for t in range(12):
        observation = spaces.observation.unflatten(part[t] for part in batch.observation)
        action = spaces.action.flatten(loaded(observation, reward, first))
        for ours, expected in zip(action, spaces.action.for_env(batch.action[t]), strict=True):
            assert ours.dtype == expected.dtype
            np.testing.assert_allclose(ours, expected, atol=1e-5)
        first, reward = batch.truncated[t], batch.reward[t]


@pytest.mark.slow
def test_every_weight_has_a_name_of_its_own_and_is_trained(run):
    names = [name_of(variable) for variable in run.algorithm.variables]
    assert len(set(names)) == len(names)
    weights = NamedVariables(run.algorithm.objectives[0].optimizer.targets)
    before = weights.read()
    run.iterate()
    assert [name for name, after in weights.read().items() if (after == before[name]).all()] == []
    frozen = [v for v in run.policy.variables if v.shape == (16, 16) and "torso" in v.name]
    assert len(frozen) == bool(run.config.model.torso)
    assert all((variable.numpy() == np.eye(16)).all() for variable in frozen)


def test_attention_reaches_exactly_memory_length_steps_back():
    policy = Run(CUE, network="transformer", memory_length=3, **SMALL).policy
    policy.encoder.assign(Moments.of(np.array([[-1.0], [1.0]])))

    def log_probs(cue):
        state = tuple(tf.zeros([1, *spec.shape]) for spec in policy.state_spec)
        for number in [cue, 0, 0, 0, 0]:
            _, log_prob, state = policy.step((tf.fill([1, 1], float(number)),), state, 0.0)
            yield float(log_prob[0])

    assert (np.array([*log_probs(1)]) != [*log_probs(2)]).tolist() == [True] * 4 + [False]


@given(st.integers(0, 2**31), st.sampled_from([(300, 40), (40, 300), (3, 3, 30, 50)]))
def test_initializers_have_their_stated_scale(seed, shape):
    def kernel(kind):
        weights = Initializer(np.random.default_rng(seed), kind).kernel("kernel", shape).numpy()
        return weights.reshape(-1, shape[-1])

    fan_in = np.prod(shape[:-1])
    np.testing.assert_allclose(np.linalg.svd(kernel("orthogonal"))[1], np.sqrt(2), rtol=1e-4)
    assert np.abs(kernel("kaiming_uniform")).max() == pytest.approx(np.sqrt(6 / fan_in), rel=0.01)
    assert kernel("lecun_normal").var() == pytest.approx(1 / fan_in, rel=0.1)


class Scale(keras.Layer):
    def __init__(self):
        super().__init__()
        self.factor = tf.Variable(2.0)

    def call(self, observation):
        return self.factor * observation


class Noisy(keras.Layer):
    def call(self, observation):
        return observation + keras.random.normal([1])


class AlwaysDropping(keras.layers.Dropout):
    def __init__(self):
        super().__init__(0.5)

    def call(self, observation):
        return super().call(tf.tile(observation, [1, 50]), training=True)


def functional():
    observation = keras.Input([1])
    steps = keras.layers.RepeatVector(3)(keras.layers.GaussianNoise(0.1)(observation))
    steps = keras.layers.MultiHeadAttention(1, 2, dropout=0.1)(steps, steps)
    return keras.Model(observation, keras.layers.GRU(2, dropout=0.1)(steps))


def regularized():
    return keras.layers.Dense(2, kernel_regularizer="l2")


def built_already(layer=keras.Sequential([keras.Input([1]), keras.layers.Dense(2)])):  # noqa: B008
    return layer


def no_layer():
    return tf.identity


@pytest.mark.slow
@pytest.mark.parametrize(("torso", "count"), [("Scale", 1), ("functional", 11)])
def test_a_torso_s_weights_are_numbered_in_order_without_its_seeds(torso, count, tmp_path):
    run = Run(CUE, torso=f"tests.test_networks:{torso}")
    variables = run.policy.trunk.variables
    assert [name_of(each) for each in variables] == [f"trunk/torso/{i}" for i in range(count)]
    assert all(map(is_trained, variables))
    folder = LocalFolder(str(tmp_path))
    Exporter(run.policy, run.task.spaces, None).export(folder, "policy", 0, 0, 0.0)
    assert saved.LoadedPolicy(folder, "policy")([[1000]], [0], np.ones(1, bool)) in (5, 6, 7)


def test_a_torso_refuses_keras_on_another_backend(distrl, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    distrl.start_train(f"--env_name={CUE}", "--torso=tests.sample_tasks:dropout_torso").refused(
        "not on jax", "KERAS_BACKEND=tensorflow"
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"network": "cnn"}, "needs a Box of two to four axes"),
        ({"torso": "tests.sample_tasks:torso"}, r"(?s)--torso=.* failed:.*sample_tasks\.py"),
        ({"torso": "tests.sample_tasks:nothing"}, "has no 'nothing'"),
        ({"torso": "tests.test_networks:no_layer"}, "makes a new Keras 3 layer"),
        ({"torso": "tests.test_networks:built_already"}, "makes a new Keras 3 layer"),
        ({"torso": "tests.test_networks:regularized"}, "has regularizers"),
        ({"torso": "tests.test_networks:Noisy"}, "draws random numbers"),
        ({"torso": "tests.test_networks:AlwaysDropping"}, "draws random numbers"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(settings, words):
    with pytest.raises(FatalError, match=words):
        Run(CUE, **settings)


def test_the_lstm_s_own_backward_pass_equals_that_of_its_single_steps():
    rng = np.random.default_rng(0)
    lstm = LSTM("lstm", 3, ModelConfig(memory_size=4), Initializer(rng))
    features, weights = (tf.constant(rng.normal(size=(2, 5, n)), tf.float32) for n in (3, 4))
    state, ended = tuple(tf.constant(rng.normal(size=(2, 2, 4)), tf.float32)), tf.eye(2, 5) > 0
    with tf.GradientTape(persistent=True) as tape:
        whole, stepwise = lstm(merged(features), state, ended)[0] * merged(weights), []
        for t in range(5):
            output, state = lstm(features[:, t], state, None)
            state = cleared(state, ended[:, t])
            stepwise.append(output * weights[:, t])
    for pair in zip(*(tape.gradient(x, lstm.variables) for x in (whole, stepwise)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_stored_frames_are_normalized_by_the_statistics_of_the_day_they_are_read():
    encoder = Run(CUE, frame_stack=3).policy.encoder
    state = tuple(tf.zeros([1, *spec.shape]) for spec in encoder.state_spec)
    _, state = encoder((tf.constant([[1002.0]]),), state)
    encoder.assign(Moments.of(np.array([[999.0], [1001.0]])))
    features, _ = encoder((tf.constant([[1001.0]]),), state)
    np.testing.assert_allclose(features.parts[0], [[0, 2, 1]], rtol=1e-6)


@pytest.mark.parametrize("frames", [1, 2])
def test_numbers_past_the_cutoff_change_no_action_and_all_others_do(frames):
    settings = SMALL | {"observation_cutoff": 2, "frame_stack": frames, "use_previous_reward": True}
    del settings["memory_size"]
    policy = Run("Pendulum-v1", **settings).policy
    policy.encoder.assign(Moments.of(np.array([[-1.0] * 4, [1.0] * 4])))
    numbers = np.eye(5, 4, dtype=np.float32)  # The last row is all zeros.
    state = tuple(tf.zeros([5, *spec.shape]) for spec in policy.state_spec)
    action = policy.step((numbers[:, :3], numbers[:, 3]), state, tf.zeros([5, 1])).action.numpy()
    assert (action[:4, 0] != action[4, 0]).tolist() == [True, True, False, True]


@pytest.mark.parametrize("env_name", ["Pendulum-v1", "FrozenLake-v1"])
def test_a_cutoff_needs_a_box_that_long(env_name):
    with pytest.raises(FatalError, match="needs one Box of at least that many"):
        Run(env_name, observation_cutoff=4)
