"""Simulates batches of MuJoCo robots, and saves their state for checkpoints."""
