"""Trains with a Keras network of your own, and acts with the result.

python experiments/examples/custom_network.py runs/custom
"""

import argparse

import gymnasium
import keras

import distrl


class ResidualTorso(keras.Model):
    """Maps a batch of normalized observations to features [B, width]."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embed = keras.layers.Dense(width)
        self.block = keras.Sequential(
            [keras.layers.Dense(width, "relu"), keras.layers.Dense(width)]
        )

    def call(self, observation: keras.KerasTensor) -> keras.KerasTensor:
        features = self.embed(observation)
        return keras.ops.tanh(features + self.block(features))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("root_dir")
parser.add_argument("--total_env_steps", type=int, default=100_000)
config = vars(parser.parse_args())

result = distrl.train(config | {"env_name": "CartPole-v1", "torso": ResidualTorso})
print(f"Evaluation return: {result.eval_return}")

# The export holds the network, so loading it does not need the class.
observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
print(f"First action: {distrl.load_policy(result.root_dir)(observation)}")
