"""A run that would not fit in memory is refused before it tries."""

import pytest

from distrl.algorithms import resolve
from distrl.errors import FatalError
from distrl.launch import memory
from distrl.system import limits

GIB = 2**30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_PROC", tmp_path)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": GIB},
        {"cgroup": "0::/outside/the/container", "memory.max": GIB},
        {"cgroup": "3:cpu:/\n2:memory:/job/step", "memory/job/memory.limit_in_bytes": GIB},
    ],
)
def test_the_least_limit_of_a_cgroup_and_its_parents_counts(cgroups, files):
    cgroups(files)
    assert limits.of_all_processes() == (GIB, "its cgroup")


def test_weights_count_once_more_for_each_role_on_the_machine(cgroups):
    cgroups({"cgroup": "0::/", "memory.max": 2 * GIB})
    memory.Estimate(resolve.from_dict({}), local_actors=None).add_weights(4 * 4096**2)
    with pytest.raises(FatalError, match=r"its cgroup allows 2\.0 GiB.*--actor_fc_layers"):
        memory.Estimate(resolve.from_dict({}), local_actors=1).add_weights(4 * 4096**2)


def test_a_network_that_is_too_large_is_refused_before_it_is_drawn(distrl):
    limited = ["bash", "-c", 'ulimit -d 8000000; exec "$@"', "bash"]
    wide = ("--env_name=CartPole-v1", "--actor_fc_layers=16384,16384")
    distrl.start_train(*wide, prefix=limited).refused("1.0 GiB of weights")
