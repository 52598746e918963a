"""The abstractions that every other layer shares."""
