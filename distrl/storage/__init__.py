"""Reads and writes the run folder: its settings, checkpoints, records, replay log and lease."""
