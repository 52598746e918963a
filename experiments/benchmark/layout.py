"""Where the benchmark's inputs and outputs are in the repository."""

from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
FLAGFILES = REPO / "experiments" / "flags"
PEER_RUNNERS = REPO / "experiments" / "peers"
RESULTS = REPO / "experiments" / "results"
PEER_VENVS = REPO / ".peers"
