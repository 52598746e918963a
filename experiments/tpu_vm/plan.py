"""What to launch, where, and how long to wait for it."""

import dataclasses
import re
from collections.abc import Sequence

from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError

_NAME = r"[a-z]([-a-z0-9]*[a-z0-9])?"
_MOST_CORES_ON_ONE_HOST = 8
# The TPUs that TensorFlow supports, each with Google's image that has drivers and no framework.
_IMAGES = {
    "v2": "tpu-ubuntu2204-base",
    "v3": "tpu-ubuntu2204-base",
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
# With any of these, the launcher could not find the VM it made.
_OWN_CREATE_FLAGS = ("--async", "--labels", "--project", "--zone")


@dataclasses.dataclass(frozen=True)
class Plan:
    root_dir: str = setting("", "The run folder, which must outlive the VM: gs://BUCKET/NAME.")
    zone: str = setting("", "Zone of the TPU VM.")
    project: str | None = setting(None, "Cloud project. Unset: gcloud's own.")
    name: str = setting("distrl", "Name of the TPU VM to create.")
    accelerator_type: str = setting("v4-8", "A single-host TPU type.")
    runtime_version: str | None = setting(None, "The VM's image. Unset: the type's base image.")
    spot: bool = setting(False, "Use a Spot VM, which is cheaper and may be preempted.")
    internal_ip: bool = setting(False, "Reach the hosts at their internal addresses.")
    actors_per_host: int = setting(4, "Actors on each of --actor_hosts.", at_least=1)
    keep_vm: bool = setting(False, "Leave the TPU VM, still billed, when training stops.")
    dry_run: bool = setting(False, "Print the gcloud commands and run nothing.")
    max_preemptions: int = setting(20, "Most times to replace a lost VM.", at_least=0)
    poll_secs: float = setting(15.0, "Time between looks at the run.", above=0)
    create_timeout_secs: float = setting(3600.0, "Time to get a VM, retries included.", above=0)
    install_timeout_secs: float = setting(1200.0, "Time to install, or to delete a VM.", above=0)
    command_timeout_secs: float = setting(180.0, "Time for any other gcloud command.", above=0)
    silence_timeout_secs: float = setting(1800.0, "Time that training may print nothing.", above=0)
    actor_hosts: Sequence[str] = ()
    create_flags: Sequence[str] = ()

    def __post_init__(self) -> None:
        settings.check(self)
        if not re.fullmatch(r"\w+://.+", self.root_dir) or self.root_dir.startswith("file:"):
            raise FatalError(
                f"--root_dir must outlive the VM, as gs://BUCKET/NAME does, not {self.root_dir!r}."
            )
        names = [("zone", self.zone), ("name", self.name)]
        for flag, name in names + [("actor_hosts", host) for host in self.actor_hosts]:
            if not re.fullmatch(_NAME, name):
                raise FatalError(
                    f"--{flag} must be lowercase letters, digits and hyphens, not {name!r}."
                )
        if len(set(self.actor_hosts)) < len(self.actor_hosts):
            raise FatalError("--actor_hosts names a host twice. Raise --actors_per_host instead.")
        size = re.fullmatch(r"\w+-(\d+)", self.accelerator_type)
        if not size or int(size[1]) > _MOST_CORES_ON_ONE_HOST:
            raise FatalError(
                "--accelerator_type must be a single host, such as v4-8, "
                f"not {self.accelerator_type!r}."
            )
        if self._generation not in _IMAGES:
            raise FatalError(
                f"TensorFlow cannot drive --accelerator_type={self.accelerator_type}. "
                f"Use one of {', '.join(_IMAGES)}."
            )
        if "pod" in self.image.split("-"):
            raise FatalError(
                f"--runtime_version={self.image} is for pods, and its own TensorFlow server would "
                "hold the chips. Leave the flag unset."
            )
        for flag in self.create_flags:
            if not flag.startswith("--") or flag.startswith(_OWN_CREATE_FLAGS):
                raise FatalError(
                    f"--create_flags takes a flag other than {', '.join(_OWN_CREATE_FLAGS)}, "
                    f"not {flag!r}."
                )

    @property
    def image(self) -> str:
        return self.runtime_version or _IMAGES[self._generation]

    @property
    def _generation(self) -> str:
        return self.accelerator_type.partition("-")[0]
