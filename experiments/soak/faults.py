"""Disturbs runs at random, and checks that each ends exactly as an undisturbed one does."""

import collections
import contextlib
import json
import pathlib
import random
import signal
import subprocess
import time
from collections.abc import Callable

import psutil

from distrl.algorithms import registry
from distrl.algorithms.settings.ddpg import DDPGConfig
from distrl.algorithms.settings.q_learning import QConfig
from distrl.algorithms.settings.replay import ReplayConfig
from distrl.algorithms.settings.sac import SACConfig
from experiments import running
from experiments.soak import hosts
from experiments.soak.clusters import ROLES, Cluster, Spread, Supervised

# Short intervals, so that faults often land in a checkpoint or an export.
_FLAGS = [
    "--num_envs=16",
    "--envs_per_shard=4",
    "--num_actors=2",
    "--checkpoint_interval_secs=0.3",
    "--policy_save_interval=100",
    "--eval_interval=400",
    "--eval_episodes=2",
]
# The buffer is small enough to be full, and so to drop rows, for most of a run.
_REPLAY_FLAGS = [
    "--collect_sequence_length=32",
    "--value_fc_layers=64,64",
    "--minibatch_size=64",
    "--samples_per_insert=4",
    "--initial_collect_steps=2048",
    "--replay_capacity=10000",
]
_HANG_SECS = 120.0  # With no new iteration.
_OUTAGE_SECS = (0.3, 1.0, 3.0, 6.0, 12.0)  # Both sides of each of distrl's timeouts.
_WRITES = {"learner": "checkpoints/.*.partial", "evaluator": "policies/*/variables/.*.partial"}


class Soak:
    def __init__(self, folder: pathlib.Path, seed: int, iterations: int) -> None:
        self._folder, self._rng, self._iterations = folder, random.Random(seed), iterations
        self._expected: dict[tuple[str, int], str] = {}
        self.faults: collections.Counter[str] = collections.Counter()
        self.runs: list[dict] = []

    def run(self, algorithm: str, lag: int, spread: bool, max_faults: int) -> None:
        """One disturbed run. Raises if it hangs, leaves an orphan or ends differently."""
        flags = [
            *_flags_for(algorithm),
            f"--num_iterations={self._iterations}",
            f"--policy_lag={lag}",
        ]
        expected = self._undisturbed_hash(algorithm, lag, flags)
        root, before = self._folder / f"run-{len(self.runs)}", self.faults.total()
        with contextlib.ExitStack() as stack:
            if spread:
                cluster: Cluster = Spread(root, flags, stack.enter_context(hosts.Network()))
            else:
                cluster = Supervised(root, flags)
            stack.callback(cluster.stop)
            _Disturbance(cluster, self._rng, self.faults).run(before + max_faults)
            if not spread and (orphans := cluster.survivors()):
                raise RuntimeError(f"{root} left processes behind: {orphans}")

        result = json.loads((root / "result.json").read_text())
        lines = (root / "metrics.jsonl").read_text().splitlines()
        if result["weights_sha256"] != expected:
            raise RuntimeError(f"{root} ended with other weights than the undisturbed run.")
        if [json.loads(line)["iteration"] for line in lines] != [*range(1, self._iterations + 1)]:
            raise RuntimeError(f"{root}/metrics.jsonl does not have each iteration once.")
        subprocess.run(
            running.command("eval", f"--root_dir={root}"), check=True, capture_output=True
        )
        self.runs.append(
            {
                "algorithm": algorithm,
                "policy_lag": lag,
                "layout": "hosts" if spread else "train",
                "faults": self.faults.total() - before,
                "weights_sha256": result["weights_sha256"],
            }
        )

    def _undisturbed_hash(self, algorithm: str, lag: int, flags: list[str]) -> str:
        """That run has one actor, and the disturbed ones have two."""
        if (algorithm, lag) not in self._expected:
            root = self._folder / f"undisturbed-{algorithm}-{lag}"
            command = running.command("train", f"--root_dir={root}", *flags, "--num_actors=1")
            subprocess.run(command, check=True, capture_output=True, timeout=1800)
            result = json.loads((root / "result.json").read_text())
            self._expected[algorithm, lag] = result["weights_sha256"]
        return self._expected[algorithm, lag]


def _flags_for(algorithm: str) -> list[str]:
    config = registry.ALGORITHMS[algorithm].settings
    discrete = issubclass(config, QConfig) and not issubclass(config, DDPGConfig | SACConfig)
    return [
        f"--algorithm={algorithm}",
        f"--env_name={'CartPole-v1' if discrete else 'Hopper-v5'}",
        *_FLAGS,
        *(_REPLAY_FLAGS if issubclass(config, ReplayConfig) else ()),
    ]


class _Disturbance:
    """Faults come in bursts that overlap. After each burst the run must advance again."""

    def __init__(self, cluster: Cluster, rng: random.Random, counts: collections.Counter) -> None:
        self._cluster, self._rng, self._counts = cluster, rng, counts
        self._repairs: list[tuple[float, Callable[[], None]]] = []
        self._over = False
        self._iterations, self._advanced_at = 0, time.monotonic()

    def run(self, until_count: int) -> None:
        while not self._over:
            target = self._iterations + self._rng.randint(2, 12)
            self._wait(lambda target=target: self._iterations >= target)
            for _ in range(self._rng.randint(1, 4)):
                if not self._over and self._counts.total() < until_count:
                    self._strike()
                    self._wait(lambda: False, secs=self._rng.uniform(0, 1))

    def _strike(self) -> None:
        cluster, rng = self._cluster, self._rng
        kinds = ["kill", "kill", "kill mid-write", "freeze"] + ["partition"] * bool(cluster.hosts)
        kind = rng.choice(kinds)
        role = rng.choice(list(_WRITES) if kind == "kill mid-write" else [*ROLES, "reverb", "all"])
        if kind == "freeze" and role == "all":
            role = "replay"
        if kind == "partition" and role == "reverb":
            role = "replay"
        processes = cluster.find_reverb() if role == "reverb" else cluster.find(role)
        if not processes:
            return
        if kind == "partition":
            cut = [cluster.hosts[role]] if role in cluster.hosts else cluster.hosts.values()
            self._for_a_while(lambda broken: [setattr(host, "cut", broken) for host in cut])
        elif kind == "freeze":
            self._for_a_while(
                lambda broken: _send(processes, signal.SIGSTOP if broken else signal.SIGCONT)
            )
        else:
            if kind == "kill mid-write" and not self._catch_writing(role, processes):
                kind = "kill"
            _send(processes, signal.SIGKILL)
        self._counts[f"{kind}: {role.partition('-')[0]}"] += 1

    def _catch_writing(self, role: str, processes: list[psutil.Process]) -> bool:
        """Stops the role while a file of its is half written, if that happens soon."""
        old, deadline = self._partial_files(role), time.monotonic() + 1.5
        while time.monotonic() < deadline:
            if self._partial_files(role) - old:
                _send(processes, signal.SIGSTOP)
                return bool(self._partial_files(role) - old)
            time.sleep(0.0001)
        return False

    def _partial_files(self, role: str) -> set[pathlib.Path]:
        return set(self._cluster.root.glob(_WRITES[role]))

    def _for_a_while(self, set_broken: Callable[[bool], object]) -> None:
        set_broken(True)
        due = time.monotonic() + self._rng.choice(_OUTAGE_SECS)
        self._repairs.append((due, lambda: set_broken(False)))

    def _wait(self, done: Callable[[], bool], secs: float = float("inf")) -> None:
        deadline, metrics = time.monotonic() + secs, self._cluster.root / "metrics.jsonl"
        while not (self._over or done() or time.monotonic() > deadline):
            now = time.monotonic()
            for repair in [each for each in self._repairs if each[0] <= now]:
                self._repairs.remove(repair)
                repair[1]()
            self._over = self._cluster.tend()
            iterations = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            if iterations > self._iterations:
                self._iterations, self._advanced_at = iterations, now
            elif now - self._advanced_at > _HANG_SECS:
                raise RuntimeError(f"{self._cluster.root} hung at iteration {iterations}.")
            time.sleep(0.02)


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
