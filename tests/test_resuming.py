"""A resume or a warm start does what its flags say."""

import pytest

from distrl.errors import FatalError
from distrl.launch import preflight
from distrl.storage import checkpoints
from distrl.storage.files import LocalFolder
from tests.in_process import Run


@pytest.fixture
def resume(tmp_path):
    """Each call starts or resumes one run with the settings given, and returns all it has."""

    def resume(**given):
        run = preflight.resolve_run(folder := LocalFolder(str(tmp_path / "run")), given)
        run.save(folder)
        return run.config

    return resume


def test_a_plain_value_takes_the_place_of_a_saved_schedule(resume):
    resume(learning_rate_schedule="0.1", entropy_schedule="0.2")
    config = resume(learning_rate=1e-5)
    assert config.rate_schedule()(0) == 1e-5 and config.learning.entropy_schedule == "0.2"
    with pytest.raises(FatalError, match="--learning_rate does nothing"):
        resume(learning_rate=1e-4, learning_rate_schedule="0.1")


def test_tau_follows_the_period_as_in_a_new_run_unless_it_was_chosen(resume):
    def tau(**given):
        return resume(**given).learning.target_update_tau

    assert tau(algorithm="dqn", env_name="CartPole-v1") == 0.005
    assert [tau(target_update_period=period) for period in (100, 1)] == [1, 0.005]
    assert [tau(target_update_tau=0.3), tau(target_update_period=100)] == [0.3, 0.3]


def test_a_preset_s_second_lambda_gives_way_as_in_a_new_run(resume):
    assert resume(env_name="Hopper-v5").learning.value_lambda == 0.95
    assert resume(lambda_value=0.5).learning.value_lambda is None


def test_a_warm_start_takes_every_setting_that_shapes_the_network(resume, tmp_path):
    shape = {"frame_stack": 3, "network": "lstm", "memory_size": 8, "use_previous_reward": True}
    with Run("CartPole-v1", **shape) as source:
        checkpoints.save(LocalFolder(str(tmp_path / "source")), source.state)
    config = resume(env_name="CartPole-v1", warmstart_path=str(tmp_path / "source"))
    assert {name: getattr(config.model, name) for name in shape} == shape
