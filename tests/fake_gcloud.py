"""A stand-in for gcloud, and for the programs on its hosts. It touches no network.

A host is a folder under $FAKE_CLOUD, and ssh is a real shell there, so the launcher's commands and
its script for hosts run as written. Only uv and distrl are pretended. `script.json` lists,
by kind of event, what happens at each turn; once a list runs out, all goes well.
"""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

_HANG_SECS = 60


def write_program(path, role):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-S", os.path.abspath(__file__), role])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)


def _cloud(name):
    return Path(os.environ["FAKE_CLOUD"], name)


def _record(program, arguments, **details):
    entry = {"program": program, "host": os.environ.get("FAKE_HOST"), "arguments": arguments}
    with _cloud("calls.jsonl").open("a") as calls:
        calls.write(json.dumps(entry | details) + "\n")


def _next(kind):
    for turn, event in enumerate(json.loads(_cloud("script.json").read_text()).get(kind, [])):
        with contextlib.suppress(FileExistsError):
            _cloud(f"{kind}-{turn}.done").touch(exist_ok=False)
            return event
    return None


def _node():
    return json.loads(_cloud("node.json").read_text()) if _cloud("node.json").exists() else None


def _save(node):
    _cloud("node.partial").write_text(json.dumps(node))
    _cloud("node.partial").replace(_cloud("node.json"))


def _preempt():
    _save(_node() | {"state": "PREEMPTED"})


def gcloud(*arguments):
    _record("gcloud", arguments)
    flags = dict(word.partition("=")[::2] for word in arguments if word.startswith("--"))
    words = [word for word in arguments if not word.startswith("--")]
    assert words[0] == "compute" and flags["--zone"] and "--quiet" in flags
    tpu = words[1:3] == ["tpus", "tpu-vm"]
    verb, *operands = words[3:] if tpu else words[1:]
    event = _next(verb)
    if event == "hang":
        time.sleep(_HANG_SECS)
    elif event:
        sys.exit(f"ERROR: {event}")

    if verb == "list":
        if _node() and _node()["state"] != "READY" and (state := _next("state")):
            _save(_node() | {"state": state})
        print(json.dumps([_node()] if _node() else []))
    elif verb == "create":
        _create(operands[0], flags["--labels"])
    elif verb == "delete":
        _cloud("node.json").unlink()
        shutil.rmtree(_cloud("hosts") / operands[0])
    else:
        name, _, destination = operands[-1].partition(":")
        home = _cloud("hosts") / name
        if not home.is_dir() or (tpu and _node()["state"] != "READY"):
            sys.exit(f"ERROR: {name} cannot be reached")
        if verb == "scp":
            for source in operands[:-1]:
                _copy(Path(source), home / destination / Path(source).name)
        else:
            _ssh(home, flags["--command"])


def _copy(source, copy):
    if source.name == "uv":
        write_program(copy, "uv")
    else:
        shutil.copyfile(source, copy)
    copy.chmod(0o644)  # The mode may be lost on the way.


def _create(name, labels):
    if _node():
        sys.exit("ERROR: ALREADY_EXISTS")
    count = _cloud("calls.jsonl").read_text().count('"create"')
    (_cloud("hosts") / name).mkdir()
    _save(
        {
            "name": f"projects/p/locations/z/nodes/{name}",
            "state": "READY",
            "labels": dict([labels.split("=")]),
            "networkEndpoints": [{"ipAddress": f"127.0.0.{count}"}],
        }
    )


def _ssh(home, command):
    print("Welcome! A login script wrote this.", flush=True)
    environment = os.environ | {"FAKE_HOST": home.name}
    for _ in range(2 if _next("repeat " + command.split()[0]) else 1):  # As when ssh drops.
        shell = subprocess.Popen(
            ["/bin/sh", "-c", command], cwd=home, env=environment, start_new_session=True
        )
        os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)
        os.killpg(shell.pid, signal.SIGHUP)  # What did not detach ends with the session.
    sys.exit(shell.wait())


def python3(*arguments):
    os.execv(sys.executable, [sys.executable, "-S", *arguments])


def uv(verb, *arguments):
    if verb == "venv":
        _record("venv", arguments)
        write_program(Path(arguments[-1], "bin/python"), "python")
        write_program(Path(arguments[-1], "bin/distrl"), "distrl")
        return
    flags = dict(word.partition("=")[::2] for word in arguments)
    pins = Path(flags["--requirement"]).read_text().split()
    _record("pip", arguments, pins=pins, wheel_exists=Path(arguments[-1]).exists())
    if event := _next("pip"):
        if event == "preempt":
            _preempt()
        sys.exit(event)
    if any(pin.startswith("libtpu==") for pin in pins):
        package = Path("venv/lib/python3.13/site-packages/libtpu")
        package.mkdir(parents=True, exist_ok=True)
        (package / "libtpu.so").touch()


def python(*arguments):
    _record("python", arguments)


def distrl(role, *arguments):
    key = Path("cluster.key")
    _record(
        role,
        arguments,
        pid=os.getpid(),
        libtpu=os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"),
        key=key.read_text() if key.exists() else None,
        modes=[path.stat().st_mode & 0o777 for path in (Path(), key) if path.exists()],
    )
    signal.signal(signal.SIGTERM, lambda *_: (_record("stopped", [role]), sys.exit(143)))
    event = _next(role) or ("hang" if role == "actor" else "finish")
    print(f"{role} will {event}", flush=True)
    if event == "hang":
        time.sleep(_HANG_SECS)
    elif event == "preempt":
        _preempt()
    elif event == "vanish":
        os.kill(os.getppid(), signal.SIGKILL)  # The keeper, as in a reboot.
    elif role == "train" and event == "finish" and (actors := _next("wait for actors")):
        deadline = time.monotonic() + _HANG_SECS
        while time.monotonic() < deadline:
            if _cloud("calls.jsonl").read_text().count('"program": "actor"') >= actors:
                break
            time.sleep(0.05)
    sys.exit({"finish": 0, "crash": 1, "refuse": 2}.get(event, 143))


if __name__ == "__main__":
    _PROGRAMS = {each.__name__: each for each in (gcloud, python3, uv, python, distrl)}
    _PROGRAMS[sys.argv[1]](*sys.argv[2:])
