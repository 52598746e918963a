"""The simulator and thread settings that are worth trying for each peer, the likeliest first."""

import dataclasses
from collections.abc import Mapping

from workloads import Workload

type _Threads = tuple[str, Mapping[str, str]]  # A label, and the environment that sets them.


@dataclasses.dataclass(frozen=True)
class Tuning:
    """A peer's simulator and threads, as environment variables and flags of its runner."""

    label: str
    environ: Mapping[str, str] = dataclasses.field(default_factory=dict)
    args: tuple[str, ...] = ()


def sbx(workload: Workload, cores: int) -> list[Tuning]:
    inline = {"PJRT_NPROC": "1", "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false", "OMP_NUM_THREADS": "1"}
    return _on_vec_env(workload, cores, ("JAX x1 synchronous", inline), ("JAX defaults", {}))


def sb3(workload: Workload, cores: int) -> list[Tuning]:
    one, every = ((f"PyTorch x{n}", {"OMP_NUM_THREADS": str(n)}) for n in (1, cores))
    return _on_vec_env(workload, cores, one, every)


def _on_vec_env(workload: Workload, cores: int, one: _Threads, many: _Threads) -> list[Tuning]:
    # With a small network, handing work to another thread can cost more than doing it.
    likely, other = (many, one) if workload.large_network else (one, many)
    if ":" in workload.task:
        return [
            Tuning(f"DummyVecEnv, {label}", {"PYTHONPATH": ".", **environ})
            for label, environ in (likely, other)
        ]
    # The same holds for the simulator, where it is cheap or a small part of the work.
    if workload.task.startswith("CartPole") or workload.unit == "train_steps":
        pairs = [(1, likely), (1, other)]
    else:
        pairs = [(cores, likely), (cores, other)]
        if cores > 1 and not workload.large_network:
            pairs.append((cores // 2, likely))
    return [
        Tuning(f"EnvPool x{threads}, {label}", environ, (f"--env_threads={threads}",))
        for threads, (label, environ) in pairs
    ]


def tf_agents(workload: Workload, cores: int) -> list[Tuning]:
    del workload, cores
    single = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return [
        Tuning("one gymnasium env, TensorFlow x1", single),
        Tuning("one gymnasium env, TensorFlow defaults"),
    ]


def rllib(workload: Workload, cores: int) -> list[Tuning]:
    environ = {
        "OMP_NUM_THREADS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray on loopback.
    }
    # Powers of two, so that each runner gets an equal share of the environments.
    most = min(1 << (cores.bit_length() - 1), int(workload.flags["num_envs"]))
    return [
        Tuning(f"env runners x{n}, PyTorch x1", environ, (f"--env_threads={n}",))
        for n in dict.fromkeys((most // 2, most, 0))  # With none, the learner collects.
    ]
