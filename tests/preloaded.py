"""What the fork server of `tests.forking` imports: all that a command would, but only once."""

import os

import setproctitle

os.environ.update(OPENBLAS_NUM_THREADS="1", TF_ENABLE_ONEDNN_OPTS="1", SPT_NOENV="1")
setproctitle.getproctitle()  # It cannot find the command line once the environment is replaced.

from distrl.launch import runtime  # noqa: E402

with runtime.hiding_accelerators():
    runtime.load("distrl.launch.learner")
