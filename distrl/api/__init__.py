"""Implements the Python API. Only `load_policy` loads TensorFlow in the caller's process."""
