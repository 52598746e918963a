"""The work that contenders are given: a task, a flagfile of settings, and who can do it.

The flagfile is the only place that states an algorithm and its sizes. distrl reads it, and peers
get its lines as arguments.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import layout


@dataclasses.dataclass(frozen=True)
class Workload:
    """One comparison."""

    settings: str  # The name of a flagfile in `experiments/flags`.
    task: str
    peers: tuple[str, ...]
    unit: str = "env_steps"  # What is counted per second, or "train_steps".
    large_network: bool = False  # Whether several threads are likely to speed up its updates.
    repeats: int = 3
    mark: float | None = None  # With one, the time to this return is measured instead of speed.

    @property
    def flagfile(self) -> Path:
        return layout.FLAGFILES / f"{self.settings}.flags"

    @property
    def flags(self) -> Mapping[str, str]:
        pairs = (arg[2:].partition("=") for arg in _args_in(self.flagfile))
        return {name: value for name, _, value in pairs}

    def peer_args(self, peer: str) -> list[str]:
        """The flagfile's lines. In a race to a mark, the peer's own settings follow them."""
        own = [] if self.mark is None else _args_in(self.flagfile.with_suffix(f".{peer}.flags"))
        return _args_in(self.flagfile) + own

    def __str__(self) -> str:
        return f"{self.task} {self.settings}"


def _args_in(flagfile: Path) -> list[str]:
    lines = (line.strip() for line in flagfile.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line.startswith("--")]


_CHEETAH, _CARTPOLE = "HalfCheetah-v5", "CartPole-v1"
WORKLOADS = {
    workload.settings: workload
    for workload in (
        Workload("classic", _CHEETAH, ("sbx", "tf_agents")),
        Workload("wide", _CHEETAH, ("sbx",)),
        Workload("cartpole", _CARTPOLE, ("sbx", "sb3")),
        Workload("dict", "experiments.peers.courier:Courier", ("sbx", "sb3")),
        # SBX has no LSTM, and cannot share a CNN between the policy and the value.
        Workload("lstm", _CARTPOLE, ("sb3",)),
        Workload("atari", "ALE/Pong-v5", ("sb3",), large_network=True, repeats=2),
        Workload("a2c", _CHEETAH, ("sb3",)),
        Workload("impala", _CHEETAH, ("rllib",), repeats=2),
        *(
            Workload(f"{algorithm}_{size}", task, ("sbx",), "train_steps", size == "large")
            for algorithm, task in (("sac", _CHEETAH), ("td3", _CHEETAH), ("dqn", _CARTPOLE))
            for size in ("small", "large")
        ),
        *(
            Workload(f"{algorithm}_return", _CHEETAH, ("sbx",), "train_steps", True, mark=5000)
            for algorithm in ("sac", "td3")
        ),
    )
}
