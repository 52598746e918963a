"""Episodes and the environments' `info`, on their way from an actor into the metrics."""

import copy

import numpy as np

from distrl.core.environment import Arrays
from distrl.core.progress import RECENT_EPISODES, Progress
from distrl.core.protocol import Outcome
from distrl.roles.episodes import Tally

SUCCESS = "is_success"  # Some environments give it only when it is true.


def outcome(tally: Tally, state: Arrays, continued: bool) -> Outcome:
    episodes = [(each.last_step, each.total_reward, each.length) for each in tally.episodes]
    rows = np.reshape(episodes, (-1, 3))
    return Outcome(state, rows, tally.final_info(), _sums(tally.info), continued)


def with_episodes(progress: Progress, outcomes: list[Outcome]) -> Progress:
    """Adds the episodes that ended in a round, in order of time and then of shard."""
    episodes = np.concatenate([each.episodes for each in outcomes])
    order = np.argsort(episodes[:, 0], kind="stable")
    recent = np.concatenate([progress.recent_episodes, episodes[order, 1:]])
    info = dict(progress.recent_info)
    for name in set(info).union(*(each.final_info for each in outcomes)):
        parts = [
            each.final_info.get(name, np.full(len(each.episodes), np.nan)) for each in outcomes
        ]
        values = np.concatenate(parts)[order]
        if name == SUCCESS:
            info.setdefault(name, np.zeros(len(progress.recent_episodes)))
            values = np.nan_to_num(values)
        info[name] = np.append(info.get(name, []), values[np.isfinite(values)])[-RECENT_EPISODES:]
    return copy.replace(progress, recent_episodes=recent[-RECENT_EPISODES:], recent_info=info)


def metrics(progress: Progress, outcomes: list[Outcome]) -> dict[str, float | None]:
    sums: Arrays = {}
    for each in outcomes:
        sums |= {name: sums.get(name, 0) + pair for name, pair in each.info.items()}
    scores = {
        "train_return": progress.train_return,
        "train_episode_length": progress.train_episode_length,
    }
    return scores | _info_metrics(sums, progress.recent_info)


def evaluation_info(tally: Tally) -> dict[str, float]:
    final_info = tally.final_info()
    if SUCCESS in final_info:
        final_info[SUCCESS] = np.nan_to_num(final_info[SUCCESS])
    return _info_metrics(_sums(tally.info), final_info)


def _info_metrics(sums: Arrays, final_info: Arrays) -> dict[str, float]:
    named = {f"info/{name}": pair for name, pair in sums.items()}
    named |= {f"final_info/{name}": pair for name, pair in _sums(final_info).items()}
    return {name: float(total / count) for name, (total, count) in sorted(named.items()) if count}


def _sums(info: Arrays) -> Arrays:
    """Of each entry, the sum and the count of the values that were given."""
    given = {name: values[np.isfinite(values)] for name, values in info.items()}
    return {name: np.array([values.sum(), values.size], float) for name, values in given.items()}
