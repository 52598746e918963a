"""Implements the roles that serve the learner: actor, evaluator and replay server."""
