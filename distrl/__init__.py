"""Distributed reinforcement learning on TensorFlow and Reverb."""

__version__ = "0.1.0"
