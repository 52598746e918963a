import json
import shlex

import pytest

from distrl.algorithms import registry, resolve
from distrl.algorithms.resolve import new_config
from distrl.algorithms.settings import presets
from distrl.config import settings
from distrl.envs.robots.mujoco_tasks import TASKS
from distrl.errors import FatalError
from distrl.launch import preflight
from distrl.storage.files import open_folder
from tests.commands import REPOSITORY
from tests.test_flags import parse


def new(flags):
    return new_config(parse(*flags.split())).to_dict()


@pytest.mark.parametrize("task", [path.partition(".")[2].removesuffix("Env") for path in TASKS])
def test_each_mujoco_task_gets_the_whole_of_its_preset(task):
    values = new(f"--env_name={task}-v5")
    assert values["preset"] == task.lower()
    assert values | presets.PRESETS[task.lower()] == values


@pytest.mark.parametrize(
    "flags",
    [
        "--env_name=Hopper-v5 --preset=none",
        '--env_name=Hopper-v5 --env_kwargs={"xml_file":"./mine.xml"}',
        "--env_name=Hopper-v5 --algorithm=a2c",
        "--env_name=Hopper-v5 --algorithm=mine:PPO",
        "--env_name=Hopper-v4",
        "--env_name=mine:Hopper-v5",
    ],
)
def test_other_runs_get_the_algorithm_s_defaults(flags):
    values = new(flags)
    assert values["preset"] is None
    assert values == resolve.from_dict(parse(*flags.split())).to_dict()


@pytest.mark.parametrize(
    "flags",
    [
        '--env_kwargs={"exclude_current_positions_from_observation":false}',
        '--preset=ant --env_kwargs={"xml_file":"./mine.xml"}',
    ],
)
def test_ant_s_contact_forces_are_ignored_only_where_they_are_known_to_be(flags):
    values = new(f"--env_name=Ant-v5 {flags}")
    assert (values["preset"], values["observation_cutoff"]) == ("ant", None)


def test_a_flag_overrides_its_own_setting_alone_even_with_the_usual_default():
    values = new("--env_name=Ant-v5 --discount_factor=0.99 --initial_action_std=none")
    changed = {"discount_factor": 0.99, "initial_action_std": None}
    assert values == new("--env_name=Ant-v5") | changed
    assert presets.in_force(values) == presets.PRESETS["ant"] | changed


def test_a_plain_value_wins_over_a_preset_s_schedule():
    values = new("--env_name=Hopper-v5 --discount_factor=0.9")
    shown = presets.in_force(values)
    assert values["discount_schedule"] is None
    assert (shown["discount_factor"], "discount_schedule" in shown) == (0.9, False)


@pytest.mark.parametrize(("plain", "schedule"), presets.SCHEDULES.items())
def test_a_schedule_is_shown_in_place_of_the_value_that_it_replaces(plain, schedule):
    shown = presets.in_force(new(f"--env_name=HalfCheetah-v5 --{schedule}=0.1"))
    assert (shown[schedule], plain in shown) == ("0.1", False)


def test_a_task_without_a_version_gets_its_preset():
    assert new("--env_name=Hopper")["preset"] == "hopper"


@pytest.mark.parametrize(
    ("task", "envs", "steps", "minibatch"),
    [("Humanoid-v5", 5, 25, 125), ("Humanoid-v5", 25, 100, 500), ("CartPole-v1", 6, 50, 300)],
)
def test_the_usual_minibatch_becomes_the_nearest_that_fits(task, envs, steps, minibatch):
    values = new(f"--env_name={task} --num_envs={envs} --collect_sequence_length={steps}")
    assert values["minibatch_size"] == minibatch


def test_a_batch_that_no_similar_minibatch_fits_is_refused():
    with pytest.raises(FatalError, match="does not divide the batch of 2209"):
        new("--num_envs=47 --collect_sequence_length=47")


@pytest.mark.parametrize(
    ("flags", "minibatch"),
    [
        ("--network=lstm --num_envs=30", 320),
        ("--num_envs=10 --collect_sequence_length=100 --strategy=mirrored --num_replicas=4", 200),
        ("--algorithm=ddppo --num_envs=14 --collect_sequence_length=75", 350),
    ],
)
def test_the_fitted_minibatch_suits_memories_and_replicas(flags, minibatch):
    assert new(f"--env_name=CartPole-v1 {flags}")["minibatch_size"] == minibatch


@pytest.mark.parametrize(("envs", "shard"), [(24, 8), (22, 11), (17, 1)])
def test_a_preset_s_shard_is_left_out_where_it_does_not_fit(envs, shard):
    assert new(f"--env_name=Swimmer-v5 --num_envs={envs}")["envs_per_shard"] == shard


@pytest.mark.parametrize("name", presets.PRESETS)
def test_any_preset_can_be_named_for_any_task_and_number_of_environments(name):
    values = new(f"--env_name=Pendulum-v1 --preset={name.upper()} --num_envs=12")
    assert (values["preset"], values["num_envs"]) == (name, 12)


def test_a_lambda_that_is_given_is_the_value_s_too():
    assert new("--env_name=Hopper-v5")["value_lambda"] is not None
    assert new("--env_name=Hopper-v5 --lambda_value=1")["value_lambda"] is None


def test_the_help_for_a_task_shows_its_preset(distrl):
    shown = distrl.start("train", "--help", "--env_name=Swimmer-v5").wait().stdout.split()
    assert {"--preset=swimmer", "--discount_factor=0.999", "--activation=elu"} <= set(shown)


def test_schulman17_leaves_none_of_distrl_s_own_choices():
    assert registry.ALGORITHMS["ppo"].defaults.keys() <= presets.PRESETS["schulman17"].keys()
    config = new_config({"preset": "schulman17"})
    assert (config.num_envs, config.batch_size, config.minibatch_size) == (1, 2048, 64)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--preset=hoper", "must be one of .*hopper.*schulman17, none, not hoper"),
        ("--preset=hopper --algorithm=sac", "is for PPO, not --algorithm=sac"),
        ("--preset=schulman17 --envs_per_shard=8", "num_envs=1. The preset schulman17 set part"),
        ("--env_name=Hopper-v5 --num_replicas=2", r"needs --strategy=mirrored\.$"),
    ],
)
def test_an_error_names_the_preset_only_if_that_is_to_blame(flags, words):
    with pytest.raises(FatalError, match=words):
        new(flags)


def test_a_run_keeps_its_settings_when_the_preset_changes(tmp_path, monkeypatch):
    folder, given = open_folder(str(tmp_path)), {"env_name": "Hopper-v5"}
    (run := preflight.resolve_run(folder, given)).save(folder)
    monkeypatch.setitem(presets.PRESETS, "hopper", {"num_epochs": 99})
    assert preflight.resolve_run(folder, given).config.to_dict() == run.config.to_dict()


def test_a_run_prints_what_it_took_from_its_preset_and_saves_it(finished_run, distrl):
    saved = json.loads((finished_run.root / "config.json").read_text())
    (line,) = [x for x in finished_run.first.stdout.splitlines() if x.startswith("Preset hopper, ")]
    assert f"--discount_schedule={saved['discount_schedule']}" in shlex.split(line)
    discounts = [each["discount"] for each in finished_run.lines()]
    assert discounts[0] == 0.99 and discounts == sorted(set(discounts))
    again = distrl.start("train", f"--root_dir={finished_run.root}", "--preset=none")
    again.refused("--preset cannot change mid-run")


@pytest.mark.parametrize("name", presets.PRESETS)
def test_the_docs_list_each_preset_as_it_is(name):
    flags = settings.as_typed(presets.PRESETS[name])
    assert f"| `{name}` | `{flags}` |" in (REPOSITORY / "docs/presets.md").read_text()
