"""What a released distrl stored must open in every later one. Never regenerate `tests/data`."""

import copy
import json
import pathlib
import shutil

import numpy as np
import pytest

import distrl as api
from distrl.core.policy import NamedVariables
from distrl.export.exporter import Exporter
from distrl.export.formats import FORMATS
from distrl.export.portable import Portable
from distrl.export.saved import LoadedPolicy
from distrl.reporting import groups, runs
from distrl.storage import checkpoints, records, torso_names
from distrl.storage.files import LocalFolder, open_folder
from tests.in_process import Run
from tests.stock_loader import play_on_tensorflow_2_15

RUNS = sorted((pathlib.Path(__file__).parent / "data").glob("format_*"))
GREEDY = "policies/greedy_policy"
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.3, (20, 4))  # Every stored task has four.


def actions_of(path):
    policy = api.load_policy(path)
    return [policy(observation) for observation in OBSERVATIONS]


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
def test_a_stored_run_plays_and_resumes(distrl, stored):
    shutil.copytree(stored, distrl.root)
    lines, result = distrl.lines(), distrl.result
    newest = checkpoints.load_newest(open_folder(str(stored)))
    assert newest.weights_sha256 == result["weights_sha256"]
    assert "mean return" in distrl.start("eval", f"--root_dir={distrl.root}").wait().stdout
    torso = json.loads((stored / "config.json").read_text()).get("torso")
    named = [f"--torso={torso}"] if torso else []
    output = distrl.train(f"--num_iterations={len(lines) + 2}", *named).stdout
    if (stored / "replay").exists():
        assert f"Replay resumes with {result['env_steps']} steps" in output
    assert distrl.lines()[:-2] == lines


@pytest.mark.parametrize("stored", RUNS[1:], ids=lambda path: path.name)
def test_a_report_groups_a_stored_run_with_the_same_run_saved_today(stored, tmp_path):
    shutil.copytree(stored, tmp_path / "again")
    folder = open_folder(str(tmp_path / "again"))
    records.save_run(folder, records.load_run(folder))
    assert groups.differing(runs.load([str(stored), folder.root])) == []


def test_the_command_reports_on_all_stored_runs(distrl):
    distrl.start("report", *RUNS, "--out=report").wait()
    said = (distrl.folder / "report/index.html").read_text()
    assert "InvertedPendulum-v5" in said and "CartPole-v1" in said


@pytest.mark.slow
def test_stored_exports_act_as_they_do_on_tensorflow_2_15():
    steps = [
        {"first": index == 0, "reward": 0, "observation": [observation.tolist()]}
        for index, observation in enumerate(OBSERVATIONS)
    ]
    played = play_on_tensorflow_2_15({str(stored / GREEDY): steps for stored in RUNS})
    for path, found in played.items():
        expected = [action for (action,) in found["actions"]]
        np.testing.assert_allclose(actions_of(path), expected, rtol=1e-5, atol=1e-6, err_msg=path)


@pytest.mark.slow
@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_stored_export_converts(stored, kind):
    target = FORMATS[kind]
    graph = Portable(LoadedPolicy(LocalFolder(str(stored)), GREEDY), target.batch_size)
    assert graph.check(target.open(target.write(graph))) < 1e-5


def test_the_weights_of_a_keras_2_torso_act_the_same_in_keras_3(tmp_path):
    stored = RUNS[0].with_name("format_3_torso")
    run = Run("InvertedPendulum-v5", torso="tests.sample_tasks:dropout_torso", actor_fc_layers=[4])
    newest = checkpoints.load_newest(open_folder(str(stored)))
    weights = torso_names.renumbered(newest, run.state.variables).policy
    NamedVariables(run.policy.variables).assign(weights)
    exporter = Exporter(run.policy, run.task.spaces, None)
    exporter.export(LocalFolder(str(tmp_path)), "policy", 0, 0, 0.0)
    np.testing.assert_allclose(actions_of(tmp_path / "policy"), actions_of(stored), atol=1e-6)


def test_a_torso_s_weights_are_matched_by_order_whatever_gaps_their_numbers_have():
    newest = checkpoints.load_newest(open_folder(str(RUNS[0])))
    stored = {f"{slot}trunk/torso/{n}": n for n in (2, 10, 11) for slot in ("", "adam/mean/")}
    progress = copy.replace(newest, variables=stored, policies={0: {"trunk/torso/10": 10}})
    matched = torso_names.renumbered(progress, [f"trunk/torso/{n}" for n in (0, 4, 5)])
    assert matched.variables["adam/mean/trunk/torso/5"] == 11
    assert matched.policies == {0: {"trunk/torso/4": 10}}
    assert torso_names.renumbered(progress, stored).variables == stored
