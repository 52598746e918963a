"""Defines the messages between the processes of a run, and tracks which workers take part."""
