"""The actor's and learner's own parts in one process, for tests that need many short runs."""

import contextlib

import numpy as np

from distrl.acting import evaluation, scores
from distrl.acting.env_runner import EnvRunner
from distrl.acting.rollout import Rollout
from distrl.algorithms import resolve
from distrl.core.source import Collected
from distrl.envs.checks import trial
from distrl.launch import building, tasks
from distrl.learner.buffers.choice import buffer_for
from distrl.learner.trainer import Trainer


class Run:
    def __init__(self, env_name, strategy=None, **settings):
        self.config = config = resolve.from_dict({"env_name": env_name} | settings)
        task, _ = tasks.load(config)
        found = trial.run(task, config.seed, config.model.network, lambda: None)
        self.task = tasks.with_readings(task, found.readings)
        with strategy.scope() if strategy else contextlib.nullcontext():
            self.algorithm = building.build(config, self.task)
        buffer = buffer_for(self.algorithm, self.task)
        self.policy = self.algorithm.policy
        self.trainer = Trainer(self.task.spaces, self.algorithm, buffer, strategy)
        self.state = self.trainer.begin("here")
        self.rows = []  # What the replay log would hold.
        self.rng = np.random.default_rng(config.seed)
        self.episodes = self._episodes(self.task, config.num_envs)
        self.episodes.start(self.rng)
        length = config.collect_sequence_length
        self._rollout = Rollout(self.policy, self.task.spaces, length, config.num_envs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.episodes.close()

    def collect(self):
        shard = self.state.iteration % self.config.num_shards  # All environments take turns.
        exploration = self.algorithm.exploration(self.state.env_steps, shard)
        return self._rollout(self.episodes, self.rng, exploration)

    def collect_round(self):
        sequence = self.collect()
        rollout = scores.summarize(self.episodes.take_stats(), {}, continued=True)
        return Collected(sequence, self.config.batch_size, (rollout,))

    def iterate(self, data=None):
        first = self.state.rows_added
        trained = self.trainer.train(self.state, data or self.collect_round())
        self.state, metrics, self.histograms, new_rows = trained
        if new_rows is not None:
            self.rows.append((first, new_rows))
        return metrics

    def resume(self, state, rows):
        """Goes back to `state` with a new buffer. It keeps the compiled update, to save time."""
        self.trainer.buffer = buffer_for(self.algorithm, self.task)
        self.trainer.restore(state)
        self.state = self.trainer.buffer.restore(state, rows)

    def train(self, env_steps, until=np.inf):
        """Returns the greedy score, as soon as that reaches `until`."""
        while self.state.env_steps + self.config.batch_size <= env_steps:
            self.iterate()
            due = self.state.env_steps % 4096 < self.config.batch_size
            if due and until < np.inf and (score := self.score()) >= until:
                return score
        return self.score()

    def score(self, count=96):
        if not hasattr(self, "_greedy"):
            self._greedy = Rollout(self.policy, self.task.spaces, 25, 16, greedy=True)
        episodes = self._episodes(self.task, 16)
        played = evaluation.play(
            episodes, count, lambda: self._greedy(episodes, self.rng), self.rng
        )
        return np.mean([episode.total_reward for episode in played.episodes])

    def _episodes(self, task, count):
        return EnvRunner(task, range(count), lambda: None, self.policy.state_spec)
