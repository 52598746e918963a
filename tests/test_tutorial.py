"""Follows docs/tutorial.md as a reader would, from the first block after the install."""

import itertools
import json
import re
import shlex

import numpy as np

from distrl import load_policy
from tests.commands import REPOSITORY

RIGHT = 1
CELLS = 8


def code_blocks():
    """Returns the language and the text of each block on the page, in order."""
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    return re.findall(r"^```(\w*)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)


def follow(distrl, language, code):
    """Saves a block whose first line names a file, or runs any other and returns its output."""
    if language == "sh":
        program, *arguments = shlex.split(code.replace("\\\n", ""))
        assert program == "distrl", code
        return distrl.start(*arguments).wait().stdout
    assert language == "python", code
    if name := re.match(r"# (\w+\.py)\n", code):
        (distrl.folder / name[1]).write_text(code)
        return ""
    (distrl.folder / "snippet.py").write_text(code)
    return distrl.start(module="snippet").wait().stdout


def test_the_tutorial_ends_with_a_trained_and_exported_policy(distrl, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # It compiles as it does for users.
    install, *blocks = code_blocks()
    assert "make install" in install[1]
    _, _, _, resumed, scored, played, _, served = [follow(distrl, *block) for block in blocks]

    run = distrl.folder / "runs/corridor"
    result = json.loads((run / "result.json").read_text())
    assert "Resuming at 8,192 steps" in resumed
    assert result["iteration"] == 10 and result["exactly_repeatable"]
    assert float(re.search(r"mean return (\S+)", scored)[1]) > 0.7  # The best policy gets 0.8.
    assert "Reached the goal" in played
    assert served == "[1 0]\n"

    cell_and_goal = np.float32(list(itertools.permutations(range(CELLS), 2)))
    goes_right = load_policy(run)(cell_and_goal) == RIGHT
    assert np.mean(goes_right == (cell_and_goal[:, 0] < cell_and_goal[:, 1])) > 0.95

    for name in ("config.json", "metrics.jsonl", "eval.jsonl", "checkpoints"):
        assert (run / name).exists(), name
    for name in ("greedy_policy", "best_policy"):
        assert (run / "policies" / name / "saved_model.pb").exists(), name
    assert (distrl.folder / "corridor.onnx").exists()
