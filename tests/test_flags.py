import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distrl.algorithms import resolve
from distrl.algorithms.resolve import resumed_with
from distrl.bin import sections, train
from distrl.bin.main import COMMANDS
from distrl.config.env_config import EnvConfig
from distrl.envs import loading
from distrl.errors import FatalError
from distrl.launch import preflight
from distrl.storage.files import open_folder
from tests.commands import REPOSITORY


def parse(*flags):
    return sections.training(train.COMMAND.parse(["--root_dir=unused", *flags]))


def config(*flags):
    return resolve.from_dict(parse(*flags))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--learning_rat=1", "Did you mean --learning_rate"),
        ("--learning_rate=0", "--learning_rate must be above 0, not 0.0"),
        ("--learning_rate=nan", "must be a finite number"),
        ("--discount_factor=1.5", "at most 1"),
        ("--discount_schedule=linear(0.9,1.1)", "at most 1"),
        ("--num_envs=many", "must be a whole number, not 'many'"),
        ("--actor_fc_layers=64,0", "at least 1, not 64,0"),
        ("--strategy=fast", "one of default, mirrored, tpu"),
        ("--minibatch_size=100", "does not divide the batch of 2048"),
        ("--envs_per_shard=5", "does not divide --num_envs=32"),
        ("--replay_capacity=31", "below one round"),
        ("--total_env_steps=10 --num_iterations=1", "not both"),
        ("--num_replicas=2", "needs --strategy=mirrored"),
        ("--strategy=mirrored --num_replicas=3", "over 3 replicas"),
        ("--strategy=mirrored --tpu=local", "needs --strategy=tpu"),
        ("--env_kwargs={g:1}", "--env_kwargs must be a JSON object"),
        ("--env_kwargs=[1]", "--env_kwargs must be a JSON object"),
        ("--entropy_schedule=cosine(1)", "--entropy_schedule: cannot read"),
        ("--initializer=zeros", "or a .npy file"),
        ("--network=lstm --train_sequence_length=48", "does not divide --collect_seq"),
        ("--network=lstm --minibatch_size=16", "whole sequences"),
        ("--network=transformer --attention_heads=5", "does not divide --memory_size"),
        ("--use_gae=maybe", "use_gae"),
        ("--flagfile=/nonexistent", "nonexistent"),
        ("stray", "Unexpected argument 'stray'"),
    ],
)
def test_bad_flags_are_refused_by_name(flags, words):
    with pytest.raises(FatalError, match=words):
        config(*flags.split())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("HalfCheetah-v2", "Did you mean HalfCheetah-v5"),
        ("halfcheetah-v5", "Did you mean HalfCheetah-v5"),
        ("Hoper-v5", "Did you mean Hopper-v5"),
        ("CartPole-v7", "Did you mean CartPole-v1"),
        ("nowhere:Env-v0", "no module 'nowhere'"),
        ("??", "Unknown environment"),
    ],
)
def test_bad_environments_are_refused_with_the_nearest_name(name, words):
    with pytest.raises(FatalError, match=words):
        loading.load(EnvConfig(name))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--algorithm=a2c --n_step=3", "--n_step does nothing without --advantage=n_step"),
        ("--algorithm=dqn --n_step=50", "longer than a sequence"),
        ("--nouse_gae --value_lambda=0.5", "--value_lambda does nothing without --use_gae"),
        ("--nonormalize_advantages --advantage_floor=1", "without --normalize_advantages"),
        ("--discount_schedule=0.9 --discount_factor=0.8", "without --discount_schedule=none"),
        ("--network=lstm --memory_length=8", "without --network=transformer"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(flags, words, tmp_path):
    with pytest.raises(FatalError, match=words):
        preflight.resolve_run(open_folder(str(tmp_path)), parse(*flags.split()))


def test_values_are_read_as_people_write_them():
    parsed = config("--minibatch_size=None", "--total_env_steps=1e4", "--value_fc_layers=(8, 4)")
    assert (parsed.minibatch_size, parsed.final_iteration) == (2048, 5)
    assert parsed.model.value_fc_layers == (8, 4)
    assert not config("--nouse_gae").learning.use_gae
    assert [config(f"--num_envs={n}").shard_size for n in (4, 24, 64)] == [4, 12, 16]


@pytest.mark.parametrize("start", ["", "\ufeff", "\ufeff# A comment\r\n", "\r\n  # Indented\r\n"])
def test_a_flagfile_reads_the_same_however_it_was_saved(tmp_path, start):
    path = tmp_path / "run.flags"
    path.write_bytes(f"{start}--seed=7 \r\n\r\n--num_envs=8\r\n--num_epochs=1".encode())
    assert parse(f"--flagfile={path}", "--num_epochs=2") == {
        "seed": 7,
        "num_envs": 8,
        "num_epochs": 2,
    }


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 10**7))
def test_the_budget_rounds_up_and_a_config_survives_json(num_envs, length, budget):
    settings = {"num_envs": num_envs, "collect_sequence_length": length, "minibatch_size": None}
    original = resolve.from_dict(settings | {"total_env_steps": budget})
    assert 0 <= original.final_iteration * original.batch_size - budget < original.batch_size
    copy = resolve.from_dict(json.loads(json.dumps(original.to_dict())))
    assert copy.to_dict() == original.to_dict()


def test_resuming_keeps_what_is_not_given():
    saved = config(
        "--num_iterations=5", "--num_epochs=2", "--strategy=mirrored", "--num_replicas=2"
    )
    resumed = resumed_with(saved, parse("--total_env_steps=20480", "--strategy=default"))
    assert (resumed.final_iteration, resumed.learning.num_epochs, resumed.num_replicas) == (
        10,
        2,
        None,
    )
    assert resumed_with(saved, parse("--envs_per_shard=16")).to_dict() == saved.to_dict()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_the_command_s_own_flags_without_loading_tensorflow(name):
    command = [sys.executable, "-X", "importtime", "-m", f"distrl.bin.{name}", "--help"]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert run.stdout.startswith(f"Usage: distrl {name}")
    assert len(run.stdout.splitlines()) < 120
    assert "tensorflow" not in run.stderr


def test_the_docs_name_every_flag():
    page = "".join(path.read_text() for path in (REPOSITORY / "docs").glob("*.md"))
    flags = {s.name for c in COMMANDS.values() for part in c.sections.values() for s in part}
    assert [name for name in flags if f"`{name}`" not in page] == []
