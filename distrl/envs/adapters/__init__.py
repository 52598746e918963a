"""Adapts each supported kind of environment to the `Environments` interface."""
