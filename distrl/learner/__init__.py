"""Implements the learner, which trains on collected data and records the run."""
