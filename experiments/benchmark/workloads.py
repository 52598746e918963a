"""The work that contenders are given: a task, a flagfile of settings, and who can do it.

The flagfile is the only place that states an algorithm and its sizes. distrl reads it, and peers
get its lines as arguments.
"""

import copy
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

    @property
    def by_training(self) -> bool:
        """Whether the mark is one of `train_return`, and not of evaluations."""
        return self.mark is not None and self.unit == "env_steps"

    def peer_args(self, peer: str) -> list[str]:
        """The flagfile's lines, and then those of the peer's own, if it has one."""
        own = self.flagfile.with_suffix(f".{peer}.flags")
        return _args_in(self.flagfile) + (_args_in(own) if own.exists() else [])

    def __str__(self) -> str:
        return f"{self.task} {self.settings}"


def _args_in(flagfile: Path) -> list[str]:
    lines = (line.strip() for line in flagfile.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line.startswith("--")]


_CHEETAH, _CARTPOLE = "HalfCheetah-v5", "CartPole-v1"
_COSTLY = ("Ant-v5", "Humanoid-v5")
_RUNNERS = (_CHEETAH, "Hopper-v5", "Walker2d-v5", *_COSTLY)
_RL_GAMES_MARKS = {"Hopper-v5": 2500, "Walker2d-v5": 3000, "Ant-v5": 3000, "Humanoid-v5": 4000}
_SOLO_MARKS = {
    "Swimmer-v5": 280,
    "Reacher-v5": -5,
    "InvertedPendulum-v5": 500,
    "InvertedDoublePendulum-v5": 4000,
}
WORKLOADS = (
    *(Workload(name, task, ("sbx",)) for name in ("classic", "wide") for task in _RUNNERS),
    *(
        Workload(name, task, ("sbx",))
        for name in ("classic_still", "wide_still")
        for task in _COSTLY
    ),
    Workload("default", _CHEETAH, ("sbx",)),
    Workload("large", _CHEETAH, ("sbx",), large_network=True),
    Workload("schulman17", _CHEETAH, ("tf_agents",)),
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
    # Each race has the peer that is known to reach its mark first.
    Workload("ppo_return", _CHEETAH, ("sbx",), mark=4000),
    *(
        Workload("ppo_return", task, ("rl_games",), large_network=True, mark=mark)
        for task, mark in _RL_GAMES_MARKS.items()
    ),
    *(Workload("ppo_return", task, (), mark=mark) for task, mark in _SOLO_MARKS.items()),
    *(
        Workload(f"{algorithm}_return", _CHEETAH, ("sbx",), "train_steps", True, mark=5000)
        for algorithm in ("sac", "td3")
    ),
)
BY_SETTINGS = {
    name: [each for each in WORKLOADS if each.settings == name]
    for name in dict.fromkeys(each.settings for each in WORKLOADS)
}


def on_task(settings: str, task: str) -> Workload:
    """The listed workload, or else the first with these settings, moved to `task`."""
    listed = BY_SETTINGS[settings]
    return next((w for w in listed if w.task == task), copy.replace(listed[0], task=task))
