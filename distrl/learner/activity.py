"""Measures the throughput of the actors and the learner, for `distrl status` and the result."""

import collections
import threading
from typing import Any

from distrl.storage.records import Record

_WINDOW_SECS = 10.0


class Activity:
    """Counts the orders that each actor has answered, and remembers the recent iterations."""

    def __init__(self, steps_per_answer: int) -> None:
        """`steps_per_answer` is the number of env steps in one round of one shard."""
        self._steps_per_answer = steps_per_answer
        self.answers_by_actor: collections.Counter[str] = collections.Counter()
        self._recent: collections.deque[tuple[Record, list[str]]] = collections.deque()
        self._lock = threading.Lock()

    def add(self, line: Record, actors: list[str]) -> None:
        """Records an iteration, given its metrics `line` and the name of each shard's actor."""
        self.answers_by_actor.update(actors)
        with self._lock:
            self._recent.append((line, actors))
            while line["wall_secs"] - self._recent[0][0]["wall_secs"] > _WINDOW_SECS:
                self._recent.popleft()

    def status(self, shards_by_actor: dict[str, int], evaluators: list[str]) -> dict[str, Any]:
        """Returns the data for `distrl status`, with rates over the last `_WINDOW_SECS` seconds.

        `shards_by_actor` counts each actor's shards by name, and `evaluators` holds names too.
        """
        with self._lock:
            lines = [line for line, _ in self._recent]
            answers = collections.Counter(name for _, actors in self._recent for name in actors)
        waited = sum(line["wait_secs"] for line in lines)
        secs = waited + sum(line["compute_secs"] for line in lines) or 1.0
        return {
            "latest": lines[-1] if lines else None,
            "waiting_fraction": waited / secs,
            "evaluators": evaluators,
            "actors": {
                name: {
                    "shards": shards,
                    "env_steps_per_sec": round(answers[name] * self._steps_per_answer / secs, 1),
                }
                for name, shards in shards_by_actor.items()
            },
        }
