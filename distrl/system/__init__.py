"""Manages processes, threads, memory limits and imports of user code, without TensorFlow."""
