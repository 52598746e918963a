"""Small tasks that can be learned in seconds, named as `tests.sample_tasks:Name`."""

import gymnasium
import numpy as np
from gymnasium import spaces

CHOICES = 3


def _image(shape, cue):
    """A bright row, whose place is the cue. The colours are on the shortest axis."""
    image = np.zeros(shape, np.uint8)
    rows = np.moveaxis(image, int(np.argmax(shape)), 0)
    rows[cue * len(rows) // CHOICES] = 255
    return image


_NUMBER = spaces.Box(1000, 1002, (1,), np.float64)
# Each space, and how it shows a cue.
OBSERVATIONS = {
    "box": (_NUMBER, lambda cue: np.array([1000.0 + cue])),
    "discrete": (spaces.Discrete(3, start=-1), lambda cue: cue - 1),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[0, 4]), lambda c: np.array([1, c + 4])),
    "multi_binary": (spaces.MultiBinary(2), lambda cue: np.array([cue % 2, cue // 2], np.int8)),
    "image": (spaces.Box(0, 255, (9, 9, 3), np.uint8), lambda cue: _image((9, 9, 3), cue)),
    "planar": (spaces.Box(0, 255, (2, 9, 9), np.uint8), lambda cue: _image((2, 9, 9), cue)),
    "nested": (
        spaces.Dict(
            {
                "z": spaces.Tuple([spaces.Discrete(2), spaces.Dict(number=_NUMBER)]),
                "picture": spaces.Box(0, 255, (6, 6), np.uint8),
            }
        ),
        lambda cue: {
            "z": (cue % 2, {"number": np.array([1000.0])}),
            "picture": _image((6, 6), cue // 2),
        },
    ),
}
# Each space, and the share of an action that answers a cue.
ACTIONS = {
    "box": (spaces.Box(10, 14, (1, 1)), lambda a, cue: max(0, 1 - abs(a[0, 0] - 11 - cue))),
    "unbounded": (spaces.Box(-np.inf, np.inf, ()), lambda a, cue: max(0, 1 - abs(a + 1 - cue))),
    "whole": (spaces.Box(0, 2, (1,), np.int32), lambda a, cue: a[0] == cue),
    "discrete": (spaces.Discrete(3, start=5), lambda a, cue: a == cue + 5),
    "multi_discrete": (
        spaces.MultiDiscrete([3, 5], start=[-1, 2]),
        lambda a, cue: np.mean(a == [cue - 1, 2 * cue + 2]),
    ),
    "multi_binary": (spaces.MultiBinary(3), lambda a, cue: np.mean(a == np.eye(3)[cue])),
    "nested": (
        spaces.Dict(
            pick=spaces.Discrete(3),
            arm=spaces.Tuple([spaces.MultiBinary(1), spaces.Box(-1, 1, (1,))]),
        ),
        lambda a, cue: np.mean(
            [a["pick"] == cue, a["arm"][0][0] == cue % 2, 1 - abs(a["arm"][1][0] + 1 - cue)]
        ),
    ),
}


class Cue(gymnasium.Env):
    """Shows one of three cues, then the first of them for `delay` steps, and pays for naming it."""

    def __init__(self, observation="box", action="discrete", delay=0, pay=1.0, wage=0.0):
        self.observation_space, self._show = OBSERVATIONS[observation]
        self.action_space, self._score = ACTIONS[action]
        self._delay, self._pay, self._wage = delay, pay, wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._age = int(self.np_random.integers(CHOICES)), 0
        return self._show(self._cue), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self._age += 1
        if self._age <= self._delay:
            return self._show(0), self._wage, False, False, {"age": self._age}
        score = float(self._score(action, self._cue))
        info = {"age": self._age, "is_success": score > 0.9, "note": "text"}
        return self._show(0), self._pay * score, True, False, info


class Masked(gymnasium.Env):
    """Pays more for higher choices, of which a changing few are legal."""

    def __init__(self, action="multi_discrete"):
        self._first = 2 if action == "multi_discrete" else 0  # Options of a choice that is idle.
        self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(self._first + 5))
        self.action_space = spaces.MultiDiscrete([2, 5]) if self._first else spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._mask = self.np_random.integers(2, size=7, dtype=np.int8)
        self._mask[[self.np_random.integers(2), self.np_random.integers(2, 7)]] = 1
        return {"action_mask": self._mask[2 - self._first :]}, {}

    def step(self, action):
        *idle, choice = np.ravel(action)
        assert self._mask[[*idle, 2 + choice]].all(), "An illegal action was taken."
        best = choice == self._mask[2:].nonzero()[0].max()
        return {"action_mask": np.zeros(self._first + 5, np.int8)}, float(best), True, False, {}


def torso():
    """For the nested observation. Keras gives the variables of its two halves the same names."""
    import keras
    import tensorflow as tf

    class Torso(keras.Model):
        def __init__(self):
            super().__init__()
            self.picture = keras.layers.Dense(16, "relu", name="dense")
            self.rest = keras.layers.Dense(16, "relu", name="dense")
            self.fixed = keras.layers.Dense(16, kernel_initializer="identity", trainable=False)
            self.norm = keras.layers.BatchNormalization()
            self.dropout = keras.layers.Dropout(0.5)

        def call(self, observation):
            flag, numbers = observation["z"]
            picture = self.dropout(self.picture(tf.reshape(observation["picture"], [-1, 36])))
            return self.norm(
                self.fixed(picture) + self.rest(tf.concat([flag, numbers["number"]], 1))
            )

    return Torso()


def dropout_torso():
    """For a vector. A stored run holds its weights, so it must keep its layers."""
    import keras

    class Torso(keras.Model):
        def __init__(self):
            super().__init__()
            self.first = keras.layers.Dense(4, "tanh")
            self.dropout = keras.layers.Dropout(0.5)
            self.block = keras.Sequential(
                [
                    keras.layers.Dense(4, trainable=False),
                    keras.layers.Dropout(0.5),
                    keras.layers.BatchNormalization(),
                    keras.layers.Dense(4, "tanh"),
                ]
            )

        def call(self, observation):
            return self.block(self.dropout(self.first(observation)))

    return Torso()


def dict_torso():
    """For a Dict of vectors."""
    import keras

    class Torso(keras.Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = keras.layers.Dense(4), keras.layers.Dropout(0.5)

        def call(self, observation):
            return self.dropout(self.dense(keras.ops.concatenate(list(observation.values()), 1)))

    return Torso()
