"""Builds each role from its settings, and starts and supervises the roles on one machine."""
