"""The trainers that are compared, and the command lines that give each the same work.

To add a peer, put its requirements and its runner in `experiments/peers`, add a row to `_PEERS`,
and name it in the workloads that it can run.
"""

import copy
import dataclasses
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import layout
import machine
import tunings
import venvs
from errors import BenchmarkError
from training import Command
from workloads import Workload

# Never reached: a timed trainer is stopped by a signal, so its shutdown is not timed.
_ENDLESS_ENV_STEPS = 100_000_000


@dataclasses.dataclass(frozen=True)
class Variant:
    """One way for a contender to run a workload. `label` names its simulator and threads."""

    label: str
    command: Command
    policy_lag: int | None  # None when it is left to the library.


class Contender(Protocol):
    """A trainer that can be timed."""

    @property
    def name(self) -> str:
        """Its name in `--contenders` and in results."""

    def install(self) -> None:
        """Makes it ready to run, or raises `BenchmarkError`."""

    def versions(self) -> dict[str, str]:
        """Returns the installed versions of the packages that set its speed."""

    def variants(self, workload: Workload) -> list[Variant]:
        """Returns the ways to run `workload` that are worth trying, the likeliest best first."""


@dataclasses.dataclass(frozen=True)
class Distrl:
    """A distrl, with its default actors, logging and evaluation. By default it is this Python's."""

    name: str = "distrl"
    _venv: Path = Path(sys.prefix)
    _packages = ("distrl", "tensorflow", "gymnasium", "mujoco", "ale-py", "numpy")

    def install(self) -> None:
        if not (self._venv / "bin/distrl").exists():
            raise BenchmarkError(
                f"distrl is not installed in {self._venv}; run `make install`, then "
                "`.venv/bin/python experiments/benchmark`."
            )

    def versions(self) -> dict[str, str]:
        return venvs.versions(self._venv, self._packages)

    def variants(self, workload: Workload) -> list[Variant]:
        lag = workload.flags.get("policy_lag")
        command = self.command(workload, None if workload.by_training else _ENDLESS_ENV_STEPS)
        return [Variant("defaults", command, None if lag is None else int(lag))]

    def command(self, workload: Workload, total_env_steps: int | None) -> Command:
        """Returns the command that trains on `workload`, for the default budget if given none."""
        args = (
            "train",
            f"--env_name={workload.task}",
            f"--flagfile={workload.flagfile.relative_to(layout.REPO)}",
            *([f"--total_env_steps={total_env_steps}"] if total_env_steps else []),
        )
        return Command(self._venv / "bin/distrl", args)


@dataclasses.dataclass(frozen=True)
class _Peer:
    """Another library: `NAME_runner.py` and `VENV_NAME.txt` in `experiments/peers`."""

    name: str
    venv_name: str
    packages: Sequence[str]
    tunings: Callable[[Workload, int], Sequence[tunings.Tuning]]  # Also given the number of cores.
    policy_lag: int | None = 0
    offline: bool = False
    python: str = sys.executable  # A path, or a version for uv to find.
    peers_dir: Path = layout.PEER_VENVS

    @property
    def _venv(self) -> Path:
        return self.peers_dir / self.venv_name

    def install(self) -> None:
        venvs.install(self._venv, layout.PEER_RUNNERS / f"{self.venv_name}.txt", self.python)

    def versions(self) -> dict[str, str]:
        return venvs.versions(self._venv, self.packages)

    def variants(self, workload: Workload) -> list[Variant]:
        args = (
            str((layout.PEER_RUNNERS / f"{self.name}_runner.py").relative_to(layout.REPO)),
            f"--env_name={workload.task}",
            f"--total_env_steps={_ENDLESS_ENV_STEPS}",
            *workload.peer_args(self.name),
        )
        python = self._venv / "bin/python"
        return [
            Variant(
                tuning.label,
                Command(python, args + tuning.args, tuning.environ, self.offline),
                self.policy_lag,
            )
            for tuning in self.tunings(workload, machine.usable_cores())
        ]


_SB3_PACKAGES = ("stable-baselines3", "envpool", "torch", "numpy")
_PEERS = {
    peer.name: peer
    for peer in (
        _Peer("sbx", "sbx", ["sbx-rl", "jax", "flax", *_SB3_PACKAGES], tunings.sbx),
        _Peer("sb3", "sbx", ["sb3-contrib", *_SB3_PACKAGES], tunings.sb3),
        _Peer("rl_games", "sbx", ["rl-games", "envpool", "torch", "numpy"], tunings.sb3),
        _Peer(
            "tf_agents",
            "tf_agents",
            ["tf-agents", "tensorflow", "dm-reverb", "gymnasium", "mujoco", "numpy"],
            tunings.tf_agents,
            python="3.11",  # Its example needs Reverb in the same process.
        ),
        _Peer(
            "rllib",
            "rllib",
            ["ray", "torch", "gymnasium", "mujoco", "numpy"],
            tunings.rllib,
            policy_lag=None,
            offline=True,  # Ray's servers take orders from anyone who can reach them.
        ),
    )
}
BASELINE = "baseline"  # Another release of distrl.
NAMES = [Distrl.name, *_PEERS]


def create(name: str, peers_dir: Path) -> Contender:
    """Returns the contender `name`, one of `NAMES`. A peer lives in a folder of `peers_dir`."""
    if name == Distrl.name:
        return Distrl()
    return copy.replace(_PEERS[name], peers_dir=peers_dir)
