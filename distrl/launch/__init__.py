"""Turns settings into running roles, and supervises them on one machine."""
