"""The files that every host gets: a wheel of this checkout, its locks, and the cluster key."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import on_host

import distrl
from distrl.core.errors import FatalError
from distrl.replay import cluster_key

_CHECKOUT = Path(__file__).resolve().parents[2]
_BUILD = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
_BUILD_TIMEOUT_SECS = 300


@dataclasses.dataclass(frozen=True)
class Bundle:
    folder: Path  # Readable only by its owner.
    with_key: bool

    @property
    def files(self) -> list[Path]:
        return [
            self.folder / f"distrl-{distrl.__version__}-py3-none-any.whl",
            Path(on_host.__file__).resolve(),
            *sorted(_CHECKOUT.glob("requirements/python*.txt")),
            *([self.folder / on_host.KEY] if self.with_key else []),
        ]

    def build(self) -> None:
        if self.with_key:
            cluster_key.generate(str(self.folder / on_host.KEY))
        # In a copy, since setuptools litters and would pack what an earlier build left.
        source = self.folder / "source"
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_CHECKOUT / "distrl", source / "distrl", ignore=ignore)
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(_CHECKOUT / name, source)
        try:
            subprocess.run(
                [sys.executable, "-c", _BUILD, self.folder],
                cwd=source,
                capture_output=True,
                check=True,
                timeout=_BUILD_TIMEOUT_SECS,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            reason = (error.stderr or b"").decode(errors="replace").strip() or error
            raise FatalError(f"Cannot build a wheel of {_CHECKOUT}: {reason}") from None
