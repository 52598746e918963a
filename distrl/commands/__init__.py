"""Implements the commands that inspect a run or an environment: check, eval, export and status."""
