"""Plays exports with TF-Agents' own loader, without distrl. It must run on Python 3.11.

Standard input holds JSON: for each export's path, a list of steps. A step says whether it is the
`first` of an episode, and gives the last `reward` and the leaves of its `observation`. The last
line of output has what `play` returns, for each path.
"""

import json
import sys

import numpy as np
import tensorflow as tf
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.trajectories import time_step


def play(path, steps):
    policy = SavedModelPyTFEagerPolicy(path, load_specs_from_pbtxt=True)
    spec, state, actions = policy.time_step_spec.observation, policy.get_initial_state(1), []
    for step in steps:
        pairs = zip(step["observation"], tf.nest.flatten(spec), strict=True)
        observation = tf.nest.pack_sequence_as(spec, [np.asarray(x, s.dtype) for x, s in pairs])
        given = time_step.TimeStep(
            np.int32(not step["first"]), np.float32(step["reward"]), np.float32(1), observation
        )
        action, state, _ = policy.action(given, state)
        actions.append([np.asarray(part).tolist() for part in tf.nest.flatten(action)])
    return {
        "tensorflow": tf.__version__,
        "actions": actions,
        "bounds": [
            [each.minimum.tolist(), each.maximum.tolist()]
            for each in tf.nest.flatten(policy.action_spec)
        ],
        "train_step": int(policy.get_train_step()),
        "env_steps": int(policy.get_metadata()["env_steps"].numpy()),
    }


if __name__ == "__main__":
    sys.modules["distrl"] = None
    print(json.dumps({path: play(path, steps) for path, steps in json.load(sys.stdin).items()}))
