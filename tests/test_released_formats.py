"""What a released distrl stored must open in every later one. Never regenerate `tests/data`."""

import pathlib
import shutil

import pytest

from distrl.reporting import groups, runs
from distrl.storage import checkpoints, records
from distrl.storage.files import open_folder

RUNS = sorted((pathlib.Path(__file__).parent / "data").glob("format_*"))


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
def test_a_stored_run_plays_and_resumes(distrl, stored):
    shutil.copytree(stored, distrl.root)
    lines, result = distrl.lines(), distrl.result
    assert (
        checkpoints.load_newest(open_folder(str(stored))).weights_sha256 == result["weights_sha256"]
    )
    assert "mean return" in distrl.start("eval", f"--root_dir={distrl.root}").wait().stdout
    output = distrl.train(f"--num_iterations={len(lines) + 2}").stdout
    if (stored / "replay").exists():
        assert f"Replay resumes with {result['env_steps']} steps" in output
    assert distrl.lines()[:-2] == lines


@pytest.mark.parametrize("stored", RUNS[1:], ids=lambda path: path.name)
def test_a_report_groups_a_stored_run_with_the_same_run_saved_today(stored, tmp_path):
    shutil.copytree(stored, tmp_path / "again")
    folder = open_folder(str(tmp_path / "again"))
    records.save_run(folder, records.load_run(folder))
    assert groups.differing(runs.load([str(stored), folder.root])) == []
