"""Building blocks of policies and value functions."""
