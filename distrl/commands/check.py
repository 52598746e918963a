"""`distrl check`: tests an environment and prints the findings."""

import contextlib

from distrl.config.env_config import EnvConfig
from distrl.core.spaces import Discrete, Leaf
from distrl.envs.checks import audit
from distrl.errors import FatalError
from distrl.system.watchdog import Watchdog


def check(
    _: contextlib.ExitStack, config: EnvConfig, num_envs: int, seed: int, timeout_secs: float
) -> None:
    """Prints the environment's spaces, speed and violations. Raises `FatalError` on a violation."""
    watchdog = Watchdog(config.env_name, timeout_secs)
    with watchdog.watching():
        report = audit.audit(config, num_envs, seed, watchdog.tick)
    rows = _rows(report, num_envs)
    width = max((len(name) for name, _ in rows), default=0)
    for name, text in rows:
        print(f"{name:{width}}  {text}")
    for violation in report.violations.values():
        print(f"Violation: {violation}")
    if count := len(report.violations):
        raise FatalError(f"{config.env_name} has {count} violation{'s' * (count > 1)}.")
    print(f"No violations found in {config.env_name}.")


def _rows(report: audit.Report, num_envs: int) -> list[tuple[str, str]]:
    if not (task := report.task):
        return []
    rows: list[tuple[str, str]] = []
    for root, space in (("observation", task.spaces.observation), ("action", task.spaces.action)):
        rows += zip(space.names(root), map(_describe, space.leaves), strict=True)
    limit = task.max_episode_steps
    rows += [("simulator", task.simulator), ("time limit", f"{limit} steps" if limit else "none")]
    if report.exact_resume is not None:
        answer = "yes" if report.exact_resume else ". ".join(["no", *report.not_exact_because])
        rows += [("exact resume", answer)]
    if report.steps_per_sec:
        rows += [
            ("info", ", ".join(sorted(report.info_keys)) or "no numbers"),
            ("played", f"{report.env_steps:,} random steps; {report.episodes:,} episodes ended"),
            ("speed", f"{report.steps_per_sec:,.0f} steps/s, {num_envs} environments, one process"),
        ]
    return rows


def _describe(leaf: Leaf) -> str:
    kind = "choice" if isinstance(leaf, Discrete) else "box"
    low, high = (leaf.low.min(), leaf.high.max()) if leaf.size else (0, 0)
    return f"{kind} {leaf.shape} {leaf.low.dtype}, from {low!s} to {high!s}"
