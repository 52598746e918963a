import gc
import os

import hypothesis
import pytest

from distrl.launch import runtime
from experiments.soak import hosts
from tests import forking
from tests.commands import Commands

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The tests' programs are tiny, so LLVM's optimization of them takes far more time than it saves.
# The tutorial's test leaves it on.
os.environ["XLA_FLAGS"] = f"{runtime.XLA_FLAGS} --xla_backend_optimization_level=0"

hypothesis.settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"distrl", "finished_run", "network"} & set(item.fixturenames):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # Spares every later collection a search through TensorFlow's modules.


def pytest_runtest_logfinish():
    """TensorFlow keeps parts of every graph, and searching them would slow all later tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Keeps the code that tests name out of the user's own record."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Lets a process load an XLA program that another of the same worker has compiled."""
    os.environ["TF_XLA_FLAGS"] = (
        f"--tf_xla_persistent_cache_directory={tmp_path_factory.mktemp('xla')}"
    )
    forking.start_server()


@pytest.fixture
def distrl(tmp_path):
    """Runs the real commands, with a run folder at `distrl.root`."""
    with Commands(tmp_path) as commands:
        yield commands


@pytest.fixture
def network():
    if not hosts.available():
        pytest.skip("Network namespaces take root.")
    with hosts.Network() as network:
        yield network


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A short, undisturbed run on the batched simulator. Tests must not change it."""
    with Commands(tmp_path_factory.mktemp("finished")) as commands:
        commands.first = commands.train(*Commands.HOPPER, "--num_actors=2", fresh=True)
        yield commands
