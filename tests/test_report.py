import base64
import csv
import html.parser
import json
import math
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distrl.algorithms.registry import SETTINGS
from distrl.algorithms.resolve import new_config
from distrl.bin.report import COMMAND
from distrl.errors import FatalError
from distrl.reporting import curves, groups, output, report, runs, tables
from distrl.storage import records
from distrl.storage.files import open_folder
from tests.commands import REPOSITORY

RELEASED = REPOSITORY / "tests/data/format_1"


def save(path, returns=(1, 2, 3), finished=True, extra=None, **settings):
    """A run that starts up in 5 s, and then takes 100 steps a second."""
    folder = open_folder(str(path))
    config = {"run_id": path.name, "env_name": "Task-v0", "seed": 1} | settings
    records.write_json(folder, records.CONFIG, config)
    times = {"wait_secs": 0.5, "compute_secs": 0.25} | (extra or {})
    lines = [
        {"env_steps": 100 * n, "wall_secs": 4 + n, "train_return": value} | times
        for n, value in enumerate(returns, start=1)
    ]
    records.append_lines(folder, records.METRICS, lines)
    if finished:
        records.write_json(folder, records.RESULT, {"wall_secs": 6 + len(lines)})


def tasks(*paths):
    return groups.by_task(runs.load([str(path) for path in paths]))


def rows(path, name):
    return list(csv.DictReader(tables.files(tasks(path))[name].decode().splitlines()))


def curve(values):
    steps = np.arange(1.0, len(values) + 1)
    return curves.Curve(steps, 2 * steps, np.array(values, float))


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.706), (2, 4.303), (9, 2.262), (1000, 1.962)])
def test_t_quantiles_match_the_tables(degrees, t):
    assert curves.t_quantile(degrees) == pytest.approx(t, abs=1e-3)


@given(st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3))
def test_three_seeds_get_4_3_standard_errors_and_one_gets_no_interval(values):
    mean, low, high, _ = curves.estimate(values)
    margin = 4.30265 * statistics.stdev(values) / math.sqrt(3)
    assert [mean - low, high - mean] == pytest.approx([margin, margin], rel=1e-4, abs=1e-6)
    assert math.isnan(curves.estimate(values[:1]).low)


@given(st.lists(st.integers(1, 1500), min_size=1, max_size=4))
def test_a_mean_keeps_its_members_and_ends_with_the_shortest(lengths):
    mean, _ = curves.average([curves.thin(curve([n] * size)) for n, size in enumerate(lengths)])
    assert mean.steps[-1] == min(lengths)
    assert np.allclose(mean.values, (len(lengths) - 1) / 2)
    assert np.allclose(mean.wall_secs, 2 * mean.steps)


@given(st.integers(1, 5000))
def test_thinning_keeps_a_straight_line_and_its_ends(length):
    thinned = curves.thin(curve(range(length)))
    assert len(thinned.values) == min(length, curves.MAX_POINTS)
    assert (thinned.values[0], thinned.values[-1]) == (0, length - 1)
    assert np.allclose(thinned.values, thinned.steps - 1)


def test_groups_are_labelled_by_what_can_affect_learning(tmp_path):
    save(tmp_path / "a", rate=1e-3, algorithm="ppo", clip=0.2, num_actors=1)
    save(tmp_path / "b", rate=1e-3, algorithm="ppo", clip=0.2, num_actors=9, seed=2, env_kwargs={})
    save(tmp_path / "c", rate="linear:1,0", algorithm="ppo", clip=0.2)
    save(tmp_path / "d", rate=1e-3, algorithm="sac", tau=0.1)
    save(tmp_path / "e", env_kwargs={"x": 1, "y": 2})
    save(tmp_path / "f", env_kwargs={"y": 2, "x": 1}, layers=[8, 8])
    found = {t.name: {g.label: len(g.seeds) for g in t.groups} for t in tasks(tmp_path)}
    assert found == {
        "Task-v0": {
            "algorithm=ppo, rate=0.001": 2,
            "algorithm=ppo, rate=linear:1,0": 1,
            "algorithm=sac, rate=0.001": 1,
        },
        'Task-v0 {"x": 1, "y": 2}': {"layers=8,8": 1, "Other runs": 1},
    }


def test_a_preset_s_name_stands_for_the_settings_that_it_gave(tmp_path):
    for name, flags in {"a": {}, "b": {"preset": None}, "c": {"learning_rate": 0.1}}.items():
        values = new_config({"env_name": "Hopper-v5"} | flags).to_dict()
        save(tmp_path / name, **json.loads(json.dumps(values)))
    (task,) = tasks(tmp_path)
    assert [group.label for group in task.groups] == [
        "preset=None, learning_rate=0.001",
        "preset=hopper, learning_rate=0.0009",
        "preset=hopper, learning_rate=0.1",
    ]


def test_a_flag_given_without_a_preset_stays_in_the_label(tmp_path):
    for name, flags in {"a": {}, "b": {"preset": None, "learning_rate": 0.1}}.items():
        values = new_config({"env_name": "Hopper-v5"} | flags).to_dict()
        save(tmp_path / name, **json.loads(json.dumps(values)))
    assert tasks(tmp_path)[0].groups[0].label == "preset=None, learning_rate=0.1"


def test_the_neutral_settings_exist_and_are_documented():
    page = (REPOSITORY / "docs/reports.md").read_text()
    assert [n for n in groups.NEUTRAL_SETTINGS if n not in SETTINGS or f"`{n}`" not in page] == []


def test_final_returns_leave_out_unfinished_runs_and_repeated_seeds(tmp_path):
    save(tmp_path / "a", [None, -10])
    save(tmp_path / "a2", [None, -10], num_actors=2)
    save(tmp_path / "b", [0, -20], seed=2)
    save(tmp_path / "c", [900], seed=3, finished=False)
    save(tmp_path / "d", [], seed=4, finished=False)
    holder = {"token": "t", "host": "far", "pid": 1, "process_table": "far"}
    (tmp_path / "d/learner.lease").write_text(json.dumps(holder | {"renewed": time.time() + 600}))
    [row] = rows(tmp_path, "groups.csv")
    assert (row["seeds"], row["train_return_seeds"], row["train_return_mean"]) == (
        "4",
        "2",
        "-15.0",
    )
    assert float(row["train_return_t95_high"]) == pytest.approx(-15 + 12.706 * 5, abs=0.01)
    states = [row["state"] for row in rows(tmp_path, "runs.csv")]
    assert states == ["finished"] * 3 + ["stopped", "running"]


def test_the_phases_add_up_and_evaluations_stand_at_their_policy_s_time(tmp_path):
    save(tmp_path)
    late = [{"env_steps": steps, "wall_secs": 99, "eval_return": steps} for steps in (300, 0)]
    records.append_lines(open_folder(str(tmp_path)), records.EVALUATIONS, late)
    [run] = runs.load([str(tmp_path)])
    assert list(run.secs.values()) == [5, 1, 0.5, 2.5]
    assert list(run.curves["eval_return"].wall_secs) == [5, 7]
    assert run.latest("eval_return") == 300


def test_each_run_is_found_once_past_loops_and_other_programs_files(tmp_path):
    save(tmp_path / "x/deep/a")
    save(tmp_path / "y/a", seed=2)
    (tmp_path / "x/loop").symlink_to(tmp_path)
    (tmp_path / "config.json").write_text("// Not JSON")
    assert [run.name for run in tasks(tmp_path, tmp_path / "y")[0].runs] == ["x/deep/a", "y/a"]


def test_resaved_files_and_a_half_written_line_read_the_same(tmp_path):
    copy = shutil.copytree(RELEASED, tmp_path / RELEASED.name)
    for file in copy.glob("*.json*"):
        cut = b'{"iteration": 4, "env_' if file.suffix == ".jsonl" else b""
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n") + cut)
    assert rows(copy, "runs.csv") == rows(RELEASED, "runs.csv")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("config.json", "{", "config.json is not valid JSON"),
        ("config.json", "{}", "config.json is not distrl's"),
        ("config.json", '{"format_version": 99, "run_id": "", "env_name": ""}', "Upgrade distrl"),
        ("metrics.jsonl", "\n{oops}\n", "Line 2 of .*metrics.jsonl"),
        ("metrics.jsonl", '{"env_steps": 1, "train_return": "high"}', "other than a number"),
        ("metrics.jsonl", '{"env_steps": 1, "train_return": [1]}', "other than a number"),
        ("eval.jsonl", '{"eval_return": 1}', "eval.jsonl has a line without env_steps"),
        ("metrics.jsonl", '{"env_steps": 1, "wall_secs": NaN}', "without env_steps or wall_secs"),
        ("result.json", '{"wall_secs": "long"}', "result.json has no number for wall_secs"),
    ],
)
def test_damaged_files_are_named(tmp_path, name, text, words):
    save(tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(FatalError, match=words):
        tasks(tmp_path)


def test_a_run_is_required(tmp_path):
    assert COMMAND.parse(["a", "--out=c", "b"]) == {"run": ["a", "b"], "out": "c"}
    with pytest.raises(FatalError, match="RUN is required"):
        COMMAND.parse([])
    with pytest.raises(FatalError, match=r"Found no run in .*typo"):
        tasks(RELEASED, tmp_path / "typo")


def test_only_a_report_s_own_unedited_files_are_replaced_or_removed(tmp_path):
    folder = open_folder(str(tmp_path))
    (tmp_path / "mine").write_bytes(b"mine")
    output.replace(folder, dict.fromkeys(["page", "stale", "edited"], b"1"))
    (tmp_path / "edited").write_bytes(b"mine")
    before = contents(tmp_path)
    for name in ("mine", "edited"):
        with pytest.raises(FatalError, match=f"{name} is not a report's"):
            output.replace(folder, {"page": b"2", name: b"2"})
        assert contents(tmp_path) == before
    output.replace(folder, {"page": b"2"})
    after = contents(tmp_path)
    del after[".distrl-report"]
    assert after == {"page": b"2", "mine": b"mine", "edited": b"mine"}


def test_users_text_stays_text(tmp_path):
    name, value = '=1+"><script>$\\nope$', "<iframe src=x>$\\frac$ 走"
    extra = {"final_info/is_success": 0.5}
    save(tmp_path / "runs/@a", [-1, -2], env_name=name, note=value, extra=extra)
    save(tmp_path / "runs/b", [None], env_name=name, note="-x", finished=False)
    save(tmp_path / "runs/c", [], env_name=f"{name}!", finished=False)
    report.write([str(tmp_path / "runs")], str(tmp_path / "out"))
    page = Page(tmp_path / "out/index.html")
    assert not page.tags & {"script", "iframe"}
    assert name in page.text and value in page.text
    assert len(list(tmp_path.glob("out/*is_success*.png"))) == 2
    table = {row["run"]: row for row in rows(tmp_path / "runs", "runs.csv")}
    assert (table["'@a"]["task"], table["'@a"]["train_return"]) == (f"'{name}", "-2.0")
    assert table["b"]["config.note"] == "'-x"


def test_the_command_reports_a_real_run_on_one_page_without_tensorflow(finished_run, tmp_path):
    before = contents(finished_run.root)
    command = [sys.executable, "-X", "importtime", "-m", "distrl", "report", finished_run.root]
    done = subprocess.run(
        [*command, f"--out={tmp_path}"], cwd=REPOSITORY, capture_output=True, text=True, check=True
    )
    assert done.stdout == f"Wrote {tmp_path}/index.html\n"
    assert "tensorflow" not in done.stderr and "pyplot" not in done.stderr
    assert contents(finished_run.root) == before

    [row] = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    for key in ("env_steps", "eval_return", "wall_secs"):
        assert float(row[key]) == pytest.approx(finished_run.result[key])
    page = Page(tmp_path / "index.html")
    assert "95% Student-t interval" in page.text
    assert all(link.startswith("data:") for link in page.links)
    embedded = {base64.b64decode(link.partition(",")[2]) for link in page.links}
    for kind, count in {"png": 6, "pdf": 6, "csv": 2}.items():
        assert [f.read_bytes() in embedded for f in tmp_path.glob(f"*.{kind}")] == [True] * count
