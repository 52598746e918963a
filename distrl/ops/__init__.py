"""Tensor maths with no I/O: return estimators, losses, distributions and optimizers."""
