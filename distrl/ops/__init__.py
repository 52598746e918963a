"""Maths, free of I/O."""
