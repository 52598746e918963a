"""Tests an environment before training, and decides how its values are scaled."""
