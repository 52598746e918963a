import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from distrl.config.env_config import EnvConfig
from distrl.envs import loading, rendering
from distrl.envs.checks import audit
from distrl.envs.robots.batched import BatchedTask
from distrl.errors import FatalError

MAZE, REACH = "experiments.examples.custom_env:Maze", "experiments.examples.custom_robot:Reach"


class Count(gymnasium.Env):
    """Counts in an array that it reuses. An episode lasts `env_index + 2` steps."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, env_index, mask=None):
        self._length, self._count, self._mask = env_index + 2, np.zeros(1, np.float32), mask

    def reset(self, *, seed=None, options=None):
        self._count[:] = 0
        return self._count, self._info()

    def step(self, action):
        self._count += 1
        info = {"text": "no", "deep": {"count": int(self._count[0])}} | self._info()
        ended = bool(self._count[0] == self._length)
        return self._count, 1.0, ended, False, info | ({"is_success": True} if ended else {})

    def _info(self):
        return {"action_mask": np.roll(self._mask, int(self._count[0]))} if self._mask else {}


class Nested(gymnasium.Env):
    """Observes its action."""

    action_space = observation_space = spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        a=spaces.MultiDiscrete([[2, 3]], start=[[5, 7]]),
        box=spaces.Box(1, 2, (2,)),
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action, 0.0, False, False, {}

    def action_masks(self):
        return {"a": [1, 0, 1, 0, 1], "z": ([0, 1, 0], [1, 0, 1, 0])}


class Wordy(Nested):
    observation_space = spaces.Dict(deep=spaces.Tuple([spaces.Text(3)]))


class Noisy(BatchedTask):
    def __init__(self, num_envs):
        body = '<body name="b"><joint name="j" type="slide"/><geom size="1"/></body>'
        motor = '<actuator><motor joint="j"/></actuator>'
        super().__init__(num_envs, f"<mujoco><worldbody>{body}</worldbody>{motor}</mujoco>", 2, 30)
        self.steps = 0

    def reset(self, ids, rng):
        self.sim.expand("opt.gravity")[ids, 2] = rng.uniform(-9, 0, len(ids))

    def act(self, action):
        self.steps += 1
        self.ctrl[:] = action - self.sim.body("b").xpos[:, 2:] * self.steps

    def outcome(self):
        return self.rng.random(self.num_envs), False

    def observation(self):
        return self.qpos


def vector(num_envs, mode, parallel=False, mask=None):
    makers = [lambda i=i: Count(i, mask) for i in range(num_envs)]
    if not parallel:
        return gymnasium.vector.VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))
    return AsyncVectorEnv(makers, autoreset_mode=mode, shared_memory=False)


def copying_vector(num_envs, mode, mask=None):
    def make(index):
        return gymnasium.wrappers.TransformObservation(Count(index, mask), np.copy, None)

    makers = [lambda i=i: make(i) for i in range(num_envs)]
    return gymnasium.vector.VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))


def sync_vector(num_envs, mode, mask=None):
    return vector(num_envs, mode, mask=mask).env


def whole_resets(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")


def limited(inside=False):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=3)
    return gymnasium.wrappers.ClipAction(env) if inside else env


def tf_agents_env(discount):
    from tf_agents.environments import py_environment, wrappers
    from tf_agents.specs import BoundedArraySpec
    from tf_agents.trajectories import time_step

    class Echo(py_environment.PyEnvironment):
        def observation_spec(self):
            return {"last": BoundedArraySpec((), np.int32, 0, 9)}

        def action_spec(self):
            return [BoundedArraySpec((), np.int32, 4, 5), BoundedArraySpec((2,), np.float32, 0, 1)]

        def _reset(self):
            return time_step.restart({"last": np.int32(0)})

        def _step(self, action):
            assert isinstance(action, list) and action[0].dtype == np.int32
            return time_step.truncation({"last": action[0]}, 2.0, discount)

    return wrappers.TimeLimit(Echo(), 7)


def config(name, limit=None, **kwargs):
    name = f"{__name__}:{name}" if name in globals() else name
    return EnvConfig(name, kwargs or None, max_episode_steps=limit)


class Started:
    def __init__(self, config, indices=range(3), **options):
        self.task, self.rng = loading.load(config, **options), np.random.default_rng(0)
        self.envs, self.count = self.task.make(indices, lambda: None), len(indices)
        self.first = self.envs.reset(np.arange(self.count), self.rng, reseed=True)

    def step(self, value=0):
        space = self.task.spaces.action
        return self.envs.step(space.for_env(np.full((self.count, space.width), value, np.float32)))


def test_nested_actions_arrive_within_their_space_and_a_mask_method_is_read():
    run = Started(config("Nested"))
    observed = run.task.spaces.observation.unflatten(leaf[0] for leaf in run.step(1).observation)
    expected = {"a": [[6, 8]], "box": [1, 1], "z": (0, [1, 1]), "action_mask": [1, 0] * 6}
    np.testing.assert_equal(observed, expected)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("Count", {}),
        ("vector", {"mode": "NextStep"}),
        ("vector", {"mode": "Disabled"}),
        ("copying_vector", {"mode": "SameStep"}),
        ("sync_vector", {"mode": "SameStep"}),
    ],
)
def test_every_way_of_resetting_gives_the_same_steps_infos_and_masks(name, kwargs):
    run, age = Started(config(name, mask=[1, 0, 0], **kwargs)), np.zeros(3, int)
    for number in range(14):
        step = run.step()
        age += 1
        ended = age == [2, 3, 4]
        np.testing.assert_equal(step.observation[1][:, 0], age)
        np.testing.assert_equal(step.observation[0].argmax(axis=1)[~ended], age[~ended] % 3)
        np.testing.assert_equal(step[1:3], (np.ones(3), ended))
        success = {"is_success": np.where(ended, 1, np.nan)} if ended.any() else {}
        np.testing.assert_equal(step.info, {"deep/count": age} | success)
        # The last is cut short now and then, as by a time limit.
        if len(ids := np.flatnonzero(ended | [False, False, number % 5 == 1])):
            mask, count = run.envs.reset(ids, run.rng)
            assert not count.any() and (mask == [1, 0, 0]).all()
            age[ids] = 0


def test_a_factory_is_told_the_index_in_the_run():
    run = Started(config("Count"), range(1, 3))
    assert [run.step().terminated.tolist() for _ in range(3)][-1] == [True, False]


@pytest.mark.parametrize("inside", [False, True])
def test_the_time_limit_is_replaced_even_by_a_longer_one(inside):
    run = Started(config("limited", limit=9, inside=inside))
    assert run.task.max_episode_steps == 9
    assert not any(run.step().truncated.any() for _ in range(8))
    assert loading.load(config("limited")).max_episode_steps == 3


@pytest.mark.parametrize("discount", [0.0, 1.0])
def test_a_py_environment_terminates_on_a_discount_of_zero(discount):
    run = Started(config("tf_agents_env", discount=discount))
    step = run.step(1)
    assert run.task.max_episode_steps == 7
    assert (step.observation[0][0], step.reward[0]) == (5, 2)
    assert (step.terminated[0], step.truncated[0]) == (discount == 0, discount == 1)


@pytest.mark.parametrize("name", [MAZE, REACH, "Noisy", "CartPole-v1"])
def test_these_keep_the_contract_and_resume_exactly(name):
    report = audit.audit(config(name), 3, 0, lambda: None)
    assert not report.violations and report.exact_resume
    assert ("is_success" in report.info_keys) == (name in (MAZE, REACH))


def test_vectorized_cartpoles_move_as_single_ones_do():
    run, single = Started(config("CartPole-v1")), gymnasium.make("CartPole-v1").unwrapped
    assert run.task.simulator == "gymnasium.vector"
    for _ in range(3):
        single.reset()
        single.state, terminated = run.envs.reset(np.array([1]), run.rng)[0][0], False
        while not terminated:
            step, (observation, reward, terminated, *_) = run.step(), single.step(0)
            np.testing.assert_allclose(step.observation[0][1], observation, atol=1e-5)
            assert (step.reward[1], step.terminated[1]) == (reward, terminated)


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("Wordy", {}, "observation/deep/0 is Text"),
        ("Pendulum-v1", {"gg": 1}, "no argument 'gg'.*Did you mean g"),
        ("Hopper-v5", {"weight": 1}, "cannot be made with.*'weight'"),
        ("Hopper-v5", {"xml_file": "/no/such.xml"}, "/no/such.xml does not exist"),
        ("vector", {}, "needs the argument 'mode'"),
        ("Count", {"env_index": 1}, "cannot set env_index"),
        ("Count", {"mask": [1, 1]}, "has 2 entries, but must be one array of 3"),
        ("Count", {"mask": [0, 0, 0]}, "no legal option"),
        ("vector", {"mode": "NextStep", "parallel": True}, "would reset twice"),
        ("whole_resets", {}, "must reset only"),
        ("MAZE", {}, "must name a function or class"),
        (f"{__name__}:Nothing", {}, "neither defines nor registers"),
        ("fractions:Fraction", {}, "gives a Fraction"),
        ("ALE/Pong-v5", {"stack_num": 2}, "distrl sets stack_num"),
        ("ALE/Pong-v5", {"episodic_life": True}, "a whole game"),
        ("ALE/Pong-v5", {"noopmax": 2}, "Did you mean noop_max"),
    ],
)
def test_mistakes_get_one_line(name, kwargs, words):
    with pytest.raises(FatalError, match=words) as error:
        run = Started(config(name, **kwargs))
        run.envs.reset(np.array([0]), run.rng)
    assert "\n" not in str(error.value)


def test_atari_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(FatalError, match=r"pip install '\.\[atari\]'"):
        loading.resolve("ALE/Pong-v5")


def test_atari_gives_single_frames_and_raw_rewards_and_its_video_shows_the_same_game():
    run = Started(config("ALE/SpaceInvaders-v5"), range(2), render=True)
    task, rewards = run.task, []
    assert (task.frame_stack, task.reward_clip, task.max_episode_steps) == (4, 1, 27_000)
    assert (run.first[0].shape, run.first[0].dtype) == ((2, 84, 84, 1), np.uint8)
    twin = run.envs._twin
    twin_step = twin.step
    twin.step = lambda action: rewards.append(step := twin_step(action)) or step
    steps = [run.step(run.rng.integers(6)) for _ in range(300)]
    assert [step.reward[0] for step in steps] == [step.reward[0] for step in rewards]
    assert max(step.reward.max() for step in steps) > 1
    assert run.envs.render().shape == (210, 160, 3)


@pytest.mark.parametrize(
    ("name", "stock", "frames_per_sec"),
    [("Hopper-v5", False, 125), ("Hopper-v5", True, 125), (REACH, True, 25), (MAZE, False, 30)],
)
def test_frames_show_movement_without_a_display(name, stock, frames_per_sec, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    run = Started(config(name), range(1), stock=stock, render=True)
    first = run.envs.render()
    run.envs.reset(np.array([0]), run.rng)
    assert first.dtype == np.uint8 and first.std() > 10
    assert (run.envs.render() != first).any()
    assert run.task.frames_per_sec == pytest.approx(frames_per_sec)
    run.envs.close()


def test_no_opengl_names_the_package(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "nothing")
    monkeypatch.setattr(rendering, "choose_gl", rendering.choose_gl.__wrapped__)
    with pytest.raises(FatalError, match="apt-get install libosmesa6"):
        loading.load(config("Hopper-v5"), render=True)
