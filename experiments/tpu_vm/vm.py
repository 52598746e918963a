"""Creates, inspects and deletes the TPU VM. A label marks the one that this launch made."""

import contextlib
import json
import re
import shlex
import time
from typing import NamedTuple

from gcloud import CommandFailed, Gcloud
from plan import Plan

from distrl.errors import DistrlError, FatalError

TPU_VM = ("tpus", "tpu-vm")
_LABEL = "distrl-launch"
_LOST_STATES: tuple[str, ...] = (
    "PREEMPTED",
    "TERMINATED",
    "STOPPING",
    "STOPPED",
    "DELETING",
    "HIDING",
    "HIDDEN",
)
_LOST_STATES += ("UNKNOWN",)  # A repair has failed.
# It may come back from these, though without its processes and perhaps without its disk.
_AWAY_STATES = ("REPAIRING", "RESTARTING", "REIMAGING", "UNHEALTHY_MAINTENANCE")
_WORTH_RETRYING = re.compile(r"capacity|preempted|try again", re.IGNORECASE)


class Node(NamedTuple):
    state: str
    ours: bool
    address: str | None  # Internal.


class TpuVm:
    def __init__(self, plan: Plan, gcloud: Gcloud, launch_id: str) -> None:
        self._plan, self._gcloud, self._launch_id = plan, gcloud, launch_id
        self._delete = [*TPU_VM, "delete", plan.name]
        self._was_created = False
        self.may_exist = False

    @property
    def delete_command(self) -> str:
        return shlex.join(self._gcloud.command(self._delete))

    def require_name_free(self) -> None:
        if (node := self._look()) and not node.ours:
            raise FatalError(
                f"A TPU VM named {self._plan.name} exists, and this launch did not create it. "
                f"Use another --name, or delete it: {self.delete_command}"
            )

    def create(self) -> str:
        """Returns the internal address. Waits for capacity."""
        plan = self._plan
        arguments = [
            *(*TPU_VM, "create", plan.name),
            f"--accelerator-type={plan.accelerator_type}",
            f"--version={plan.image}",
            f"--labels={_LABEL}={self._launch_id}",
            *(["--spot"] if plan.spot else []),
            *plan.create_flags,
        ]
        deadline = time.monotonic() + plan.create_timeout_secs
        self._gcloud.say(f"Creating {plan.name} ({plan.accelerator_type}) in {plan.zone}.")
        while True:
            try:
                self.may_exist = True
                self._gcloud.run(arguments, max(deadline - time.monotonic(), plan.poll_secs))
                self._was_created = True
                if (node := self._look()) and node.ours and node.address:
                    return node.address
                raise CommandFailed(f"{plan.name} was lost as soon as it was created.")
            except CommandFailed as error:
                # A command that has worked once is not wrong, whatever the message.
                if not (self._was_created or _WORTH_RETRYING.search(str(error))):
                    raise
                if time.monotonic() + plan.poll_secs > deadline:
                    raise DistrlError(
                        f"No VM within --create_timeout_secs={plan.create_timeout_secs:g}. {error}"
                    ) from None
                self._gcloud.say(f"Trying again. {error}")
            self.delete()
            time.sleep(plan.poll_secs)
            with contextlib.suppress(CommandFailed):
                self.require_name_free()

    def loss(self, wait_secs: float = 0) -> str | None:
        """What became of the VM, if it is known within `wait_secs` to be lost or away."""
        deadline = time.monotonic() + wait_secs
        while True:
            with contextlib.suppress(CommandFailed):
                node = self._look()
                if not (node and node.ours):
                    return "gone"
                if node.state in (*_LOST_STATES, *_AWAY_STATES):
                    return node.state.lower()
            if time.monotonic() >= deadline:
                return None
            time.sleep(self._plan.poll_secs)

    def wait_for_return(self) -> str | None:
        """Its address, if it is only away and is back within --create_timeout_secs."""
        deadline = time.monotonic() + self._plan.create_timeout_secs
        while time.monotonic() < deadline:
            with contextlib.suppress(CommandFailed):
                node = self._look()
                if not (node and node.ours) or node.state in _LOST_STATES:
                    return None
                if node.state == "READY":
                    return node.address
            time.sleep(self._plan.poll_secs)
        return None

    def delete(self) -> None:
        """Retries, since a VM in the middle of another operation cannot be deleted."""
        deadline = time.monotonic() + self._plan.install_timeout_secs
        while self.may_exist:
            try:
                if (node := self._look()) and node.ours:
                    self._gcloud.say(f"Deleting {self._plan.name}.")
                    self._gcloud.run(self._delete, self._plan.install_timeout_secs)
                self.may_exist = False
            except CommandFailed as error:
                if time.monotonic() >= deadline:
                    raise DistrlError(
                        f"{error}\n{self._plan.name} may still be billed: {self.delete_command}"
                    ) from None
                time.sleep(self._plan.poll_secs)

    def _look(self) -> Node | None:
        # Not `describe`, which fails alike for a missing VM and for a broken network.
        output = self._gcloud.run([*TPU_VM, "list", "--format=json"])
        if self._plan.dry_run:
            return Node("READY", True, "TPU_VM_ADDRESS") if self.may_exist else None
        try:
            nodes = json.loads(output)
        except ValueError:
            raise CommandFailed(f"gcloud's list of TPU VMs is not JSON: {output[:200]!r}") from None
        for node in nodes:
            if node["name"].rpartition("/")[2] == self._plan.name:
                ours = node.get("labels", {}).get(_LABEL) == self._launch_id
                endpoint = (node.get("networkEndpoints") or [{}])[0]
                state, health = node.get("state", ""), node.get("health")
                state = health if state == "READY" and health in _AWAY_STATES else state
                return Node(state, ours, endpoint.get("ipAddress"))
        return None
