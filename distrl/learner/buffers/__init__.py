"""Provides the built-in buffers, which turn rounds of experience into training batches."""
