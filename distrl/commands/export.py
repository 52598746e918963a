"""`distrl export`: converts a SavedModel for machines without TensorFlow."""

import contextlib

from distrl.errors import FatalError
from distrl.export import portable, saved
from distrl.export.formats import FORMATS
from distrl.launch import runtime
from distrl.monitoring import console
from distrl.storage.destination import Destination
from distrl.storage.files import open_folder


def convert(
    _: contextlib.ExitStack, root_dir: str, kind: str, policy_name: str | None, out: str | None
) -> None:
    """Converts a policy to the format `kind`, checks it against the SavedModel, and writes it."""
    runtime.use_threads(1)
    folder, target = open_folder(root_dir), FORMATS[kind]
    name = saved.locate(folder, policy_name)
    source = saved.LoadedPolicy(folder, name)
    if not source.description.get("greedy", not source.path.endswith("collect_policy")):
        raise FatalError(f"{source.path} acts at random, so no conversion of it could be checked.")
    destination = Destination(out or f"{source.path}.{kind}", kind, "--out")

    graph = portable.Portable(source, target.batch_size)
    model = target.write(graph)
    difference = graph.check(target.open(model))
    destination.write(model)

    size = f"{len(model) / 1000:,.0f} kB"
    console.say(f"Wrote {destination.path} ({size}), the policy at {source.clock:,} steps.")
    width = max(map(len, graph.inputs | graph.outputs))
    for role, specs in [("input", graph.inputs), ("output", graph.outputs)]:
        for key, spec in specs.items():
            shape = ", ".join(str(size or "batch") for size in spec.shape)
            console.say(f"  {role:6}  {key:{width}}  {spec.dtype.name:7}  [{shape}]")
    if source.state.leaves:
        console.say("Each state is zeros as an episode starts, and then the last next_state.")
    if source.uses_reward:
        console.say("The reward is zero as an episode starts, and then that of the last action.")
    console.say(
        f"Over {portable.CHECKED_STEPS} steps, it is within {difference:.1g} of the SavedModel."
    )
