import pathlib

import gymnasium
import mujoco
import numpy as np
import pytest

from distrl.config.env_config import EnvConfig
from distrl.envs import loading

NAMES = [name for name in gymnasium.registry if name.endswith("-v5") and "/" not in name]
NO_POSITIONS = {"exclude_current_positions_from_observation": False}
OPTIONS = [
    ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_reward": 3, **NO_POSITIONS}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "main_body": "aux_1", **NO_POSITIONS}),
    ("Humanoid-v5", {"include_cvel_in_observation": False, "frame_skip": 3}),
    ("Reacher-v5", {"reward_dist_weight": 4}),
]


def register(name, kwargs=None, **changes):
    spec = gymnasium.spec(name)
    env_id = f"Variant{len(gymnasium.registry)}-v0"
    fields = {"entry_point": spec.entry_point, "max_episode_steps": 70, "kwargs": kwargs or {}}
    gymnasium.register(env_id, **fields | changes)
    return env_id


def make(name, count, kwargs=None):
    task = loading.load(EnvConfig(name, kwargs))
    assert task.simulator == "mujoco.batch"
    return task.make(range(count), lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kwargs"), [(name, {}) for name in NAMES] + OPTIONS)
def test_observations_rewards_and_episode_ends_match_gymnasium(name, kwargs):
    assert_matches_gymnasium(name, kwargs)


@pytest.mark.parametrize(("name", "file"), [("Hopper-v5", "hopper.xml"), ("Ant-v5", "ant.xml")])
def test_a_changed_model_stays_batched_and_matches_gymnasium(name, file, tmp_path):
    text = (pathlib.Path(gymnasium.__file__).parent / "envs/mujoco/assets" / file).read_text()
    ball = '<body pos="0.3 0 1"><freejoint/><geom type="sphere" size="0.1" conaffinity="1"/></body>'
    text = text.replace("</worldbody>", f"{ball}</worldbody>").replace('gear="', 'gear="1')
    (tmp_path / file).write_text(text)
    assert_matches_gymnasium(name, {"xml_file": str(tmp_path / file), "ctrl_cost_weight": 0.2})


def assert_matches_gymnasium(name, kwargs):
    batch, stock = make(name, 3, kwargs), [gymnasium.make(name, 70, **kwargs) for _ in range(3)]
    rng, space, episodes = np.random.default_rng(0), stock[0].action_space, 0

    def reset(index):
        # From equal generators, both must draw the same first state.
        stock[index].unwrapped.np_random = np.random.default_rng([index, episodes])
        ours = batch.reset(np.array([index]), np.random.default_rng([index, episodes]))
        np.testing.assert_allclose(ours[0][0], stock[index].reset()[0], atol=1e-12)

    for index in range(3):
        reset(index)
    for _ in range(160):
        action = rng.uniform(space.low, space.high, (3, *space.shape)).astype(np.float32)
        step = batch.step((action,))
        for index, env in enumerate(stock):
            observation, reward, terminated, truncated, info = env.step(action[index])
            np.testing.assert_allclose(
                step.observation[0][index], observation, rtol=1e-7, atol=1e-7
            )
            # gymnasium squares the action in float32.
            assert step.reward[index] == pytest.approx(reward, rel=1e-6, abs=1e-6)
            assert step.terminated[index] == terminated
            assert {key for key in info if key.startswith("reward_")} <= step.info.keys()
            for key, values in step.info.items():
                assert values[index] == pytest.approx(info[key], rel=1e-6, abs=1e-6)
            if terminated or truncated:
                episodes += 1
                reset(index)
    assert episodes >= 6


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_state_goes_on_bit_for_bit_in_another_batch(name):
    original, other, rng = make(name, 2), make(name, 2), np.random.default_rng(0)
    actions = rng.uniform(-0.4, 0.4, (60, 1, *original.task.ctrl.shape))
    for batch in (original, other):
        batch.reset(np.arange(2), rng)
        for action in actions[:30]:
            batch.step(action)
    original.reset(np.array([1]), rng)
    other.restore(original.save())
    for action in actions[30:]:
        np.testing.assert_equal(other.step(action), original.step(action))


def test_all_eleven_tasks_are_covered():
    assert len(NAMES) == 11


def test_what_the_batched_path_cannot_reproduce_runs_in_gymnasium():
    from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

    class Subclass(HopperEnv):
        pass

    def patched():
        env = HopperEnv()
        env.control_cost = lambda action: 1.0
        return env

    wrapped = (gymnasium.wrappers.ClipAction.wrapper_spec(),)
    for name in (
        register("Hopper-v5", entry_point=Subclass),
        register("Hopper-v5", additional_wrappers=wrapped),
        register("Hopper-v5", entry_point=patched),
        "Hopper-v4",
    ):
        assert loading.load(EnvConfig(name)).simulator == "gymnasium"
    assert loading.load(EnvConfig("Hopper-v5"), stock=True).simulator == "gymnasium"


def test_the_engine_spends_no_time_on_its_own_profiling():
    batch = make("Ant-v5", 1)
    batch.step((np.zeros((1, 8)),))
    assert batch.task.sim.get_data(0).timer[mujoco.mjtTimer.mjTIMER_STEP].duration == 0
