"""Serves a policy to another program: a line of JSON in, a line of JSON out.

echo '{"observation": [0, 0, 0.1, 0], "first": true}' |
    python experiments/examples/serve_policy.py runs/custom

A request has an `observation`. It also has `first` at the start of an episode, and the last
action's `reward` if the policy was trained with --use_previous_reward.
"""

import argparse
import json
import sys

import distrl

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", help="A run folder, or an export's folder.")
policy = distrl.load_policy(parser.parse_args().path)

for line in sys.stdin:
    try:
        request = json.loads(line)
        observation = request["observation"]
        if request.get("first"):
            policy.reset()
        reply = {"action": policy(observation, request.get("reward"))}
    except (ValueError, KeyError, TypeError):
        reply = {"error": 'A request is a line of JSON, such as {"observation": [0.5]}.'}
    except distrl.DistrlError as error:
        reply = {"error": str(error)}
    print(json.dumps(reply, default=lambda array: array.tolist()), flush=True)
