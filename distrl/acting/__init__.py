"""Runs policies in environments to collect experience, evaluate and record video."""
