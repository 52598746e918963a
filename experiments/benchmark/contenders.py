"""The trainers that are compared, and the command lines that give each the same work.

To add a peer, put its requirements and its runner in `experiments/peers`, and a row in `_PEERS`.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import layout
import machine
import venvs
from errors import BenchmarkError
from training import Command
from workloads import Workload

# Never reached: a timed trainer is stopped by a signal, so its shutdown is not timed.
_ENDLESS_ENV_STEPS = 100_000_000
# The flags of a flagfile that describe the work; `experiments/peers/protocol.py` reads them.
_WORK_FLAGS = (
    "num_envs",
    "collect_sequence_length",
    "num_epochs",
    "minibatch_size",
    "actor_fc_layers",
    "value_fc_layers",
)


@dataclasses.dataclass(frozen=True)
class Variant:
    """One way for a contender to run a workload. `label` names its simulator and threads."""

    label: str
    command: Command
    policy_lag: int | None  # None when it is left to distrl's default.


class Contender(Protocol):
    """A trainer that can be timed."""

    @property
    def name(self) -> str:
        """Its name in `--contenders` and in results."""

    def install(self) -> None:
        """Makes it ready to run, or raises `BenchmarkError`."""

    def versions(self) -> dict[str, str]:
        """Returns the installed versions of the packages that set its speed."""

    def supports(self, workload: Workload) -> bool:
        """Returns whether it can do this work."""

    def variants(self, workload: Workload) -> list[Variant]:
        """Returns the ways to run `workload` that are worth trying, the likeliest best first."""


class Distrl:
    """The distrl beside the running Python, with its default actors, logging and evaluation."""

    name = "distrl"
    _venv = Path(sys.prefix)

    def install(self) -> None:
        if not (self._venv / "bin/distrl").exists():
            raise BenchmarkError(
                f"distrl is not installed in {self._venv}; run `make install`, then "
                "`.venv/bin/python experiments/benchmark`."
            )

    def versions(self) -> dict[str, str]:
        return venvs.versions(self._venv, ["distrl", "tensorflow", "dm-reverb", "mujoco", "numpy"])

    def supports(self, workload: Workload) -> bool:
        return True

    def variants(self, workload: Workload) -> list[Variant]:
        lag = workload.flags.get("policy_lag")
        command = self.command(workload, _ENDLESS_ENV_STEPS)
        return [Variant("defaults", command, None if lag is None else int(lag))]

    def command(self, workload: Workload, total_env_steps: int) -> Command:
        """Returns the command that trains on `workload` for `total_env_steps`."""
        args = (
            "train",
            f"--env_name={workload.task}",
            f"--flagfile={workload.flagfile.relative_to(layout.REPO)}",
            f"--total_env_steps={total_env_steps}",
        )
        return Command(self._venv / "bin/distrl", args)


@dataclasses.dataclass(frozen=True)
class _Tuning:
    """A peer's simulator and threads, as environment variables and flags of its runner."""

    label: str
    environ: Mapping[str, str] = dataclasses.field(default_factory=dict)
    args: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class _Peer:
    """Another library: `NAME.txt` and `NAME_ppo.py` in `experiments/peers`."""

    name: str
    packages: Sequence[str]
    tunings: Callable[[int], Sequence[_Tuning]]  # From the number of cores.
    only_settings: Sequence[str] | None = None
    peers_dir: Path = layout.PEER_VENVS

    @property
    def _venv(self) -> Path:
        return self.peers_dir / self.name

    def install(self) -> None:
        venvs.install(self._venv, layout.PEER_RUNNERS / f"{self.name}.txt")

    def versions(self) -> dict[str, str]:
        return venvs.versions(self._venv, self.packages)

    def supports(self, workload: Workload) -> bool:
        return self.only_settings is None or workload.settings in self.only_settings

    def variants(self, workload: Workload) -> list[Variant]:
        flags = workload.flags
        if missing := [name for name in _WORK_FLAGS if name not in flags]:
            raise BenchmarkError(f"{workload.flagfile.name} must set --{missing[0]} for peers.")
        args = (
            str((layout.PEER_RUNNERS / f"{self.name}_ppo.py").relative_to(layout.REPO)),
            f"--env_name={workload.task}",
            f"--total_env_steps={_ENDLESS_ENV_STEPS}",
            *(f"--{name}={flags[name]}" for name in _WORK_FLAGS),
        )
        python = self._venv / "bin/python"
        return [
            Variant(tuning.label, Command(python, args + tuning.args, tuning.environ), policy_lag=0)
            for tuning in self.tunings(machine.usable_cores())
        ]


def _sbx_tunings(cores: int) -> list[_Tuning]:
    # With networks this small, handing work to another thread can cost more than doing it.
    inline = {"PJRT_NPROC": "1", "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false", "OMP_NUM_THREADS": "1"}

    def tuning(envpool_threads: int, jax: str, environ: Mapping[str, str]) -> _Tuning:
        label = f"EnvPool x{envpool_threads}, JAX {jax}"
        return _Tuning(label, environ, (f"--envpool_threads={envpool_threads}",))

    tunings = [tuning(cores, "x1 synchronous", inline), tuning(cores, "defaults", {})]
    if cores > 1:
        tunings.append(tuning(cores // 2, "x1 synchronous", inline))
    return tunings


def _tf_agents_tunings(cores: int) -> list[_Tuning]:
    del cores
    single = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return [
        _Tuning("one gymnasium env, TensorFlow x1", single),
        _Tuning("one gymnasium env, TensorFlow defaults"),
    ]


_PEERS = {
    peer.name: peer
    for peer in (
        _Peer(
            "sbx",
            ["sbx-rl", "stable-baselines3", "envpool", "jax", "flax", "torch", "numpy"],
            _sbx_tunings,
        ),
        _Peer(
            "tf_agents",
            ["tf-agents", "tensorflow", "dm-reverb", "gymnasium", "mujoco", "numpy"],
            _tf_agents_tunings,
            only_settings=["classic"],
        ),
    )
}
NAMES = [Distrl.name, *_PEERS]


def create(name: str, peers_dir: Path) -> Contender:
    """Returns the contender `name`, one of `NAMES`. A peer lives in a folder of `peers_dir`."""
    if name == Distrl.name:
        return Distrl()
    return dataclasses.replace(_PEERS[name], peers_dir=peers_dir)
