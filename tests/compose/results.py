"""Compares a compose run's folder with an undisturbed run's. Usage: results.py RUN REFERENCE"""

import json
import pathlib
import sys


def main(run: pathlib.Path, reference: pathlib.Path) -> None:
    result, expected = (json.loads((each / "result.json").read_text()) for each in (run, reference))
    assert result["weights_sha256"] == expected["weights_sha256"], (result, expected)
    assert result["exactly_repeatable"], result
    lines = (run / "metrics.jsonl").read_text().splitlines()
    iterations = [json.loads(line)["iteration"] for line in lines]
    assert iterations == list(range(1, expected["iteration"] + 1)), iterations
    assert (run / "policies/greedy_policy/saved_model.pb").is_file()
    print(f"{len(iterations)} iterations, each once, and weights {result['weights_sha256']}")


if __name__ == "__main__":
    main(*map(pathlib.Path, sys.argv[1:]))
