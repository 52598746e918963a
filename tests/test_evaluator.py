import shutil

import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

from distrl.algorithms import resolve
from distrl.cluster import protocol
from distrl.config.env_config import EnvConfig
from distrl.core import packing
from distrl.core.policy import NamedVariables
from distrl.envs import loading
from distrl.errors import FatalError
from distrl.export import saved
from distrl.launch import building
from distrl.storage.files import LocalFolder
from distrl.storage.records import EXPORTS
from distrl.system.watchdog import Watchdog
from distrl.workers.evaluator import Evaluator


class FailingFolder(LocalFolder):
    writes_left = float("inf")

    def write(self, name, data):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise FatalError("The disk is full.")
        super().write(name, data)


@pytest.fixture
def folder(tmp_path):
    """Its name is a pattern to TensorFlow."""
    (path := tmp_path / "r[a]\\b*").mkdir()
    return FailingFolder(str(path))


@pytest.fixture
def review(folder):
    """Exports a policy that always makes the given choice, and returns nothing."""
    config, task = resolve.from_dict({}), loading.load(EnvConfig("tests.sample_envs:Choice-v0"))
    algorithm = building.build(config, task)
    evaluator = Evaluator(task, algorithm, folder, Watchdog("Choice", 60))
    weights = NamedVariables(algorithm.policy.variables).read()

    def review(env_steps, choice, final=False):
        weights["policy/2/bias"][:] = [100 * (choice == option) for option in (5, 6, 7)]
        for episodes in (0, 1):
            request = protocol.EvalRequest(
                "", 1, env_steps, 1, env_steps, episodes=episodes, final=final
            )
            evaluator.handle(request, packing.pack(weights))

    return review


def choice_of(folder, kind):
    policy = saved.LoadedPolicy(folder, EXPORTS[kind])
    return policy(np.zeros((1, 2, 2, 3), np.uint8), np.zeros(1), np.ones(1, bool))[0]


def test_a_later_or_better_export_is_replaced_only_by_the_final_one(folder, review):
    review(100, choice=7)
    review(200, choice=6)
    review(150, choice=5)
    assert (choice_of(folder, "greedy"), choice_of(folder, "best")) == (6, 7)
    review(150, choice=5, final=True)
    assert (choice_of(folder, "greedy"), choice_of(folder, "best")) == (5, 7)


def test_an_export_cut_short_after_any_file_leaves_the_one_before(folder, review):
    review(100, choice=5)
    for folder.writes_left in range(3):  # Two data files, and then the index.
        with pytest.raises(FatalError):
            review(200, choice=6)
        assert choice_of(folder, "greedy") == 5


def test_exports_that_were_taken_away_are_written_again_whole(folder, review):
    review(100, choice=7)
    shutil.rmtree(folder.path("policies"))
    review(200, choice=6)
    assert (choice_of(folder, "greedy"), choice_of(folder, "best")) == (6, 7)


def test_an_export_with_an_empty_graph_is_called_damaged(folder, review):
    review(100, choice=7)
    folder.write(f"{EXPORTS['greedy']}/saved_model.pb", b"")
    with pytest.raises(FatalError, match="it is damaged"):
        choice_of(folder, "greedy")


@pytest.mark.parametrize("operation", ["WriteFile", "ReadFile", "EagerPyFunc", "PyFuncStateless"])
def test_an_export_that_does_more_than_compute_is_not_run(folder, review, operation):
    review(100, choice=7)
    name = f"{EXPORTS['greedy']}/saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(folder.read(name))
    model.meta_graphs[0].graph_def.library.function[0].node_def.add(name="added", op=operation)
    folder.write(name, model.SerializeToString())
    with pytest.raises(FatalError, match=f"the operation {operation}"):
        choice_of(folder, "greedy")
