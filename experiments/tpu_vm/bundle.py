"""The files that every host gets: a wheel of this checkout, a lock, uv and the cluster key."""

import dataclasses
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import on_host
import uv

import distrl
from distrl.errors import FatalError
from distrl.replay.security import cluster_key

_CHECKOUT = Path(__file__).resolve().parents[2]
_BUILD = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
_LOCK = _CHECKOUT / "requirements" / on_host.LOCKS["cpu"]
_LIBTPU = "libtpu~=0.0.14"  # What tensorflow-tpu 2.20.0 requires.
_HOST_PLATFORM = "x86_64-manylinux_2_35"  # Ubuntu 22.04.
_TIMEOUT_SECS = 300


@dataclasses.dataclass(frozen=True)
class Bundle:
    folder: Path  # Readable only by its owner.
    with_key: bool

    def files(self, *, tpu: bool) -> list[Path]:
        return [
            self.folder / f"distrl-{distrl.__version__}-py3-none-any.whl",
            Path(on_host.__file__).resolve(),
            Path(uv.find_uv_bin()),
            self.folder / on_host.LOCKS["tpu"] if tpu else _LOCK,
            *([self.folder / on_host.KEY] if self.with_key else []),
        ]

    def build(self) -> None:
        if (system := f"{platform.system()} {platform.machine()}") != "Linux x86_64":
            raise FatalError(f"Launch from Linux x86_64, not {system}: the hosts get this uv.")
        if self.with_key:
            cluster_key.generate(str(self.folder / on_host.KEY))
        self._lock_for_tpu()
        self._build_wheel()

    def _lock_for_tpu(self) -> None:
        """Puts the TPU build in TensorFlow's place, and fails here if the VM could not get it."""
        pins = dict(pin.split("==") for pin in _LOCK.read_text().split())
        wanted = [f"tensorflow-tpu=={pins.pop('tensorflow')}", _LIBTPU]
        found = _output(
            f"Cannot find {' and '.join(wanted)} for Python {on_host.PYTHON_VERSION}",
            [
                *(uv.find_uv_bin(), "pip", "compile", "-", "--no-header", "--no-annotate"),
                *("--no-deps", "--only-binary=:all:", f"--python={sys.executable}"),
                f"--python-version={on_host.PYTHON_VERSION}",
                f"--python-platform={_HOST_PLATFORM}",
                # libtpu's interface changes, so the nearest to TensorFlow's own is the safest.
                "--resolution=lowest",
            ],
            self.folder,
            "\n".join(wanted),
        )
        others = "".join(f"{name}=={version}\n" for name, version in pins.items())
        (self.folder / on_host.LOCKS["tpu"]).write_text(others + found)

    def _build_wheel(self) -> None:
        # In a copy, since setuptools litters and would pack what an earlier build left.
        source = self.folder / "source"
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_CHECKOUT / "distrl", source / "distrl", ignore=ignore)
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(_CHECKOUT / name, source)
        command = [sys.executable, "-c", _BUILD, str(self.folder)]
        _output(f"Cannot build a wheel of {_CHECKOUT}", command, source)


def _output(failure: str, command: list[str], folder: Path, given: str = "") -> str:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            input=given.encode(),
            capture_output=True,
            check=True,
            timeout=_TIMEOUT_SECS,
        ).stdout.decode(errors="replace")
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        reason = (error.stderr or b"").decode(errors="replace").strip() or error
        raise FatalError(f"{failure}: {reason}") from None
