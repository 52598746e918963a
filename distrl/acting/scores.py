"""Summarizes finished episodes and the environments' `info` values as metrics."""

import copy
from collections.abc import Iterable

import numpy as np

from distrl.acting.env_runner import EpisodeStats
from distrl.config.config import Config
from distrl.core.environment import Arrays
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.train_state import TrainState

SUCCESS = "is_success"  # Some environments report it only on success, so absence counts as 0.
_RECENT_EPISODES = 100  # Divided among the environments, but each keeps at least one.


def summarize(
    stats: EpisodeStats, state: Arrays, continued: bool, notes: Iterable[str] = ()
) -> RolloutSummary:
    """Summarizes one round of one shard, leaving out episodes whose simulation diverged.

    `state` is the environments' saved state after the round. `continued` is False if the round
    began with new episodes. `notes` are reasons why the round may not repeat exactly.
    """
    stats = stats.without_diverged()
    episodes = [(x.last_step, x.total_reward, x.length, x.env) for x in stats.episodes]
    rows = np.reshape(episodes, (-1, 4))
    return RolloutSummary(
        state, rows, stats.final_info(), _sums(stats.info), continued, tuple(notes)
    )


def with_episodes(
    train_state: TrainState, rollouts: list[RolloutSummary], config: Config
) -> TrainState:
    """Returns `train_state` with a round's finished episodes added to its recent episodes.

    `rollouts` has one summary per shard, in order. Each environment keeps its last few episodes.
    """
    if not any(len(each.episodes) for each in rollouts):
        return train_state
    first_envs = ([0, 0, shard * config.shard_size] for shard in range(len(rollouts)))
    new = [each.episodes[:, 1:] + first for each, first in zip(rollouts, first_envs, strict=True)]
    episodes = np.concatenate([train_state.recent_episodes, *new])
    kept = _count_later(episodes) < max(_RECENT_EPISODES // config.num_envs, 1)
    parts = [(train_state.recent_info, len(train_state.recent_episodes))]
    parts += [(each.final_info, len(each.episodes)) for each in rollouts]
    info = {
        name: np.concatenate([each.get(name, np.full(size, np.nan)) for each, size in parts])[kept]
        for name in sorted({name for each, _ in parts for name in each})
    }
    return copy.replace(train_state, recent_episodes=episodes[kept], recent_info=info)


def counted(train_state: TrainState, num_envs: int) -> np.ndarray:
    """Returns a boolean mask over `recent_episodes` that picks equally many per environment.

    Short episodes end sooner and more often, so the latest episodes overall would be a biased
    sample.
    """
    envs = train_state.recent_episodes[:, 2].astype(int)
    return _count_later(train_state.recent_episodes) < np.bincount(envs, minlength=num_envs).min()


def metrics(
    train_state: TrainState, rollouts: list[RolloutSummary], num_envs: int
) -> dict[str, float | None]:
    """Returns, by name, the mean return and length of recent episodes and the means of `info`.

    `rollouts` has the latest round's summary of each shard. The return and length are None until
    all `num_envs` environments have finished an episode.
    """
    sums: Arrays = {}
    for each in rollouts:
        sums |= {name: sums.get(name, 0) + pair for name, pair in each.info.items()}
    fair = counted(train_state, num_envs)
    means = train_state.recent_episodes[fair].mean(axis=0).tolist() if fair.any() else [None] * 2
    final_info = {name: values[fair] for name, values in train_state.recent_info.items()}
    scores = {"train_return": means[0], "train_episode_length": means[1]}
    return scores | _info_metrics(sums, final_info)


def _count_later(episodes: np.ndarray) -> np.ndarray:
    """Returns, for each episode, how many later `episodes` come from the same environment.

    Each row of `episodes` is (return, length, environment), oldest first.
    """
    order = np.argsort(episodes[:, 2], kind="stable")
    envs, later = episodes[order, 2], np.empty(len(episodes), int)
    later[order] = np.searchsorted(envs, envs, side="right") - 1 - np.arange(len(envs))
    return later


def evaluation_info(stats: EpisodeStats) -> dict[str, float]:
    """Returns each `info` entry's mean over steps (`info/`) and episode ends (`final_info/`)."""
    return _info_metrics(_sums(stats.info), stats.final_info())


def _info_metrics(sums: Arrays, final_info: Arrays) -> dict[str, float]:
    if SUCCESS in final_info:
        final_info = final_info | {SUCCESS: np.nan_to_num(final_info[SUCCESS])}
    named = {f"info/{name}": pair for name, pair in sums.items()}
    named |= {f"final_info/{name}": pair for name, pair in _sums(final_info).items()}
    return {name: float(total / count) for name, (total, count) in sorted(named.items()) if count}


def _sums(info: Arrays) -> Arrays:
    """Returns the sum and the count of each entry's finite values, as an array [2]."""
    given = {name: values[np.isfinite(values)] for name, values in info.items()}
    return {name: np.array([values.sum(), values.size], float) for name, values in given.items()}
