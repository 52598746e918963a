"""An algorithm that takes its data from a source and a buffer of its own, as a user's might."""

import dataclasses
import os
import signal
import time

import numpy as np

from distrl.algorithms.settings.dqn import DQN_SPEC, DQNConfig
from distrl.config.settings import setting
from distrl.core.source import Collected, Source
from distrl.learner.buffers.replay import ReplayBuffer


class Bandit(Source):
    """Episodes of one step with CartPole's spaces, in which only --good_action is rewarded."""

    rounds = 0

    def next(self, state):
        if self.rounds == 25 and os.path.exists("crash"):
            os.remove("crash")
            time.sleep(1)  # For the checkpoint.
            os.kill(os.getpid(), signal.SIGKILL)
        rng, shape = (
            np.random.default_rng([self.config.seed, self.rounds]),
            self.example.action.shape,
        )
        self.rounds += 1
        action = rng.integers(2, size=shape)
        sequences = self.example._replace(
            observation=(rng.normal(size=self.example.observation[0].shape),),
            action=action,
            reward=action[..., 0] == self.config.learning.good_action,
            terminated=np.ones(shape[:2], bool),
        )
        return Collected(sequences)

    def save(self):
        return {"rounds": np.array(self.rounds)}

    def restore(self, saved):
        self.rounds = int(saved["rounds"])


class Doubling(ReplayBuffer):
    """Stores more rows than a round has, as relabelling would."""

    def add(self, data, iteration):
        both = data.sequences.join([data.sequences.as_arrays()] * 2)
        super().add(data._replace(sequences=both), iteration)


@dataclasses.dataclass(frozen=True)
class BanditConfig(DQNConfig):
    good_action: int = setting(1, "The action that is rewarded.", at_least=0, at_most=1, fixed=True)

    def data(self):
        return super().data()._replace(source=Bandit, buffer="tests.own_algorithms:Doubling")


SPEC = DQN_SPEC.derive(
    "bandit",
    settings=BanditConfig,
    num_envs=4,
    collect_sequence_length=8,
    minibatch_size=32,
    samples_per_insert=4.0,
    initial_collect_steps=0,
    replay_capacity=800,
)
