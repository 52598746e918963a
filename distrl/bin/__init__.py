"""The commands: flags and one call each. Nothing here loads TensorFlow before the flags pass."""

import os
import time

LAUNCHED_AT = time.monotonic()

# Before NumPy loads: a run has many processes, and a pool of BLAS threads in each only competes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
