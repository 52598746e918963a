"""Restricts the replay server to the user who started it, or to holders of the cluster key."""
