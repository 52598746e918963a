"""`distrl status`: prints what a live run is doing."""

import contextlib
import copy

from distrl.cluster import replay_spec
from distrl.cluster.announcement_watch import AnnouncementWatch
from distrl.cluster.protocol import RunAnnouncement
from distrl.config.cluster_config import ClusterConfig
from distrl.errors import DistrlError
from distrl.monitoring import console
from distrl.replay.connection import connect
from distrl.storage import lease
from distrl.storage.files import open_folder

_LIVE_WITHIN_SECS = 3.0


def show(stack: contextlib.ExitStack, cluster: ClusterConfig, root_dir: str | None) -> None:
    """Prints the status in the learner's announcement. Raises `DistrlError` if no learner runs."""
    if root_dir and not cluster.replay_buffer_server_address:
        learner = lease.holder(open_folder(root_dir))
        if not (learner and "address" in learner):
            raise DistrlError(f"No learner is running in {root_dir}.")
        cluster = copy.replace(cluster, replay_buffer_server_address=learner["address"])
    connection = stack.enter_context(connect(cluster))
    watch = AnnouncementWatch(connection, cluster.connect_timeout_secs)
    first = watch.read()
    if not first.ended and not watch.wait_for_another(first, _LIVE_WITHIN_SECS):
        raise DistrlError(f"The learner of the run in {first.root_dir} is paused or gone.")
    for line in _describe(watch.read(), connection.table_sizes()):
        console.say(line)


def _describe(announcement: RunAnnouncement, table_sizes: dict[str, int]) -> list[str]:
    config, status = announcement.config, announcement.status
    sizes = announcement.sizes
    latest, actors = status.get("latest"), status.get("actors", {})
    lines = [f"Run         {announcement.run_id}: {config['env_name']}, in {announcement.root_dir}"]
    if latest:
        total, score = sizes["budget"], latest["train_return"]
        unit = "steps" if sizes["clock"] == "env_steps" else "train steps"
        waiting = status["waiting_fraction"]
        # Without policy lag, collecting and learning take turns. With lag they overlap, so the
        # learner waits only if the actors are slower.
        collecting_is_slower = waiting > (0.1 if config["policy_lag"] else 0.5)
        lines += [
            f"Progress    {latest[sizes['clock']]:,} of {total:,} {unit}"
            + ("" if score is None else f", return {console.figure(score)}"),
            f"Policy lag  {latest['policy_lag']}",
            f"Bottleneck  {'collecting' if collecting_is_slower else 'learning'}: "
            f"the learner waits for data {waiting:.0%} of the time",
        ]
        if "replay_steps" in latest:
            lines.append(
                f"Replay      {latest['replay_steps']:,} of {config['replay_capacity']:,} steps, "
                f"{latest['train_steps']:,} train steps so far"
            )
    else:
        lines.append("Progress    waiting for a round of data")
    tables = replay_spec.from_json(announcement.tables)
    fills = (f"{t.name} {table_sizes.get(t.name, '?')} of {t.capacity} items" for t in tables)
    lines.append(f"Tables      {', '.join(fills)}")
    lines.append(f"Evaluators  {', '.join(status.get('evaluators', [])) or 'none'}")
    rate = sum(actor["env_steps_per_sec"] for actor in actors.values())
    lines.append(f"Actors      {len(actors)}, shards {sizes['shards']}, {rate:,.0f} steps/s")
    width = max(map(len, actors), default=0)
    return lines + [
        f"  {name:{width}}  shards {actor['shards']:<3}{actor['env_steps_per_sec']:10,.0f} steps/s"
        for name, actor in sorted(actors.items())
    ]
