"""The policies that algorithms train: stochastic, epsilon-greedy and bounded continuous ones."""
