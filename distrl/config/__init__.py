"""Declares and checks the settings of a run, without importing TensorFlow."""
