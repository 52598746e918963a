"""Parses each command's flags and starts its work. TensorFlow loads only if they are valid."""

import os
import time

LAUNCHED_AT = time.monotonic()

# This must be set before NumPy loads. A run has many processes, and a pool of BLAS threads in each
# would compete for the same cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
