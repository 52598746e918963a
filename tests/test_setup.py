"""Building the replay service. Wheels cut from the installed service stand in for the index."""

import os
import shutil
import signal
import socket
import subprocess
import zipfile

import pytest

from distrl.replay import installation
from distrl.replay.security import ports
from tests.commands import Commands, wait_for

pytestmark = pytest.mark.slow

QUICK = (*Commands.HOPPER, "--num_iterations=1", "--eval_interval=0")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    (packages,) = installation.ready(None).folder.glob("lib/*/site-packages")
    for info in packages.glob("*.dist-info"):
        names = [line.split(",")[0] for line in (info / "RECORD").read_text().splitlines()]
        with zipfile.ZipFile(folder / f"{info.stem}-py3-none-any.whl", "w") as wheel:
            for name in names:
                if ".." not in name and (packages / name).exists() and "RECORD" not in name:
                    wheel.write(packages / name, name)
            wheel.writestr(f"{info.name}/RECORD", "")
    return folder


@pytest.fixture
def cache(tmp_path, wheels, monkeypatch):
    """An empty cache, and an index that is only `wheels`."""
    python = (installation.ready(None).folder / "bin/python").resolve()
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_FIND_LINKS", str(wheels))
    monkeypatch.setenv("UV_OFFLINE", "1")
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def last_line(running):
    error = running.wait(2).stderr.splitlines()[-1]
    assert error.startswith("distrl: error: ") and len(running.stderr.splitlines()) <= 2
    return error


def test_commands_that_start_together_after_a_killed_build_make_it_once(distrl, cache):
    killed = distrl.start("setup")
    wait_for(lambda: list(cache.glob("distrl/*/pyvenv.cfg")), "the build to begin")
    killed.signal(signal.SIGKILL)
    killed.process.wait()
    commands = [distrl.start_train(*QUICK), distrl.start("setup"), distrl.start("setup")]
    assert sum(each.wait().stderr.count("Building the replay service") for each in commands) == 1
    assert distrl.result["iteration"] == 1


def test_a_damaged_cache_is_named_and_setup_repairs_it(distrl, cache, monkeypatch):
    distrl.start("setup").wait()
    (library,) = cache.glob("distrl/*/lib/*/site-packages/reverb/libpybind.so")
    os.truncate(library, 100_000)
    distrl.start_train(*QUICK).refused("is damaged", "`distrl setup` builds it")
    (notes := library.parents[4] / "notes.txt").write_text("precious")
    monkeypatch.setenv("UV_NO_CACHE", "1")  # As in many images.
    assert "Building" in distrl.start("setup").wait().stderr
    assert notes.read_text() == "precious"
    (python,) = cache.glob("distrl/*/bin/python")
    python.unlink()
    assert "is damaged" in last_line(distrl.start("replay", f"--reverb_port={ports.pick_free()}"))


def test_a_named_environment_serves_and_an_actor_needs_none(distrl, cache):
    distrl.start_train(*QUICK, "--reverb_env=own").refused("distrl setup --reverb_env=")
    assert not distrl.root.exists()
    distrl.start("setup", "--reverb_env=own").wait()
    port = ports.pick_free()
    flags = (f"--root_dir={distrl.root}", f"--reverb_port={port}", "--reverb_env=own")
    learner = distrl.start("learner", *flags, *QUICK)
    distrl.start("actor", f"--replay_buffer_server_address=localhost:{port}").wait()
    learner.wait()
    assert not (cache / "distrl").exists()


def test_setup_never_clears_a_folder_that_it_did_not_make(distrl, cache):
    (distrl.folder / "mine").mkdir()
    (distrl.folder / "mine/.notes").write_text("precious")
    distrl.start("setup", "--reverb_env=mine").refused("holds other files")
    assert os.listdir(distrl.folder / "mine") == [".notes"]


def test_a_missing_python_is_named(distrl, cache, closed_port, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.setenv("PATH", str(cache))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(cache / "pythons"))
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", closed_port)
    assert "needs Python 3.11" in last_line(distrl.start_train(*QUICK))
    assert not distrl.root.exists()


def test_an_index_out_of_reach_is_named(distrl, cache, closed_port, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.delenv("UV_FIND_LINKS")
    monkeypatch.setenv("UV_DEFAULT_INDEX", closed_port)
    error = last_line(distrl.start("setup"))
    assert "Connection refused" in error and "with a network" in error


def test_a_full_disk_is_named(distrl, cache):
    cache.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", cache]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a small disk takes root.")
    try:
        distrl.start("setup").refused("0.0 GB free")
    finally:
        subprocess.run(["umount", "--lazy", cache], check=True)
