"""Turns run folders into a page, plots and tables. Nothing here needs TensorFlow."""
