"""The run folder: settings, checkpoints, records and the lease on it."""
