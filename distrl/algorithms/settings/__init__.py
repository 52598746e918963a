"""Each algorithm's flags and defaults, which can be read without importing TensorFlow."""
