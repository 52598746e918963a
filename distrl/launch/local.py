"""Starts local processes: every role for `distrl train`, or the learners for `distrl learner`."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import logging
import os
from typing import Any

from distrl.cluster import learner_group
from distrl.cluster.replay_spec import ReplaySpec, all_tables, queues
from distrl.config.cluster_config import ClusterConfig
from distrl.config.config import MAX_ACTORS, Config
from distrl.launch import preflight, replay, runtime
from distrl.learner.callbacks import Callbacks
from distrl.monitoring import logs
from distrl.replay import installation, server
from distrl.replay.security import cluster_key, ports
from distrl.storage import lease, records, results
from distrl.storage.files import Folder, open_folder
from distrl.storage.presence import Presence
from distrl.system import handover, process
from distrl.system.channel import Channel
from distrl.system.child import Role
from distrl.system.supervisor import Supervisor

logger = logging.getLogger(__name__)

_MIN_FROZEN_SECS = 10.0


def train(
    root_dir: str,
    given: dict[str, Any],
    cluster: ClusterConfig,
    launched_at: float,
    to_callbacks: Channel | None = None,
) -> None:
    """Runs the replay server, learner, actors and evaluator as child processes until the run ends.

    `given` holds the settings from the command line, and `launched_at` is the `time.monotonic()` of
    the launch. `to_callbacks` leads to the process that called `distrl.train`.
    """
    learner_environment = dict(os.environ)
    runtime.hide_accelerators()
    folder = open_folder(root_dir)
    config = preflight.resolve_run(folder, given).config
    # Only check built-in names: a user's environment must not load in this process, which forks.
    if ":" not in config.env.env_name and config.env.env_name not in handover.PICKLES:
        runtime.load("distrl.envs.loading").resolve(config.env.env_name)
    if cluster.cluster_key:
        cluster_key.tls_context(cluster.cluster_key, server=True)
    lease.require_free(folder)
    if result := results.finished(folder, config, Callbacks(to_callbacks, folder).still_stop_at):
        preflight.say_result(folder, config, result, earlier=True)
        return
    ports.require_free(port := cluster.reverb_port or ports.pick_free())
    installation.ready(cluster.reverb_env)

    with logs.log_to(folder, "train", background=False):
        serving = copy.replace(cluster, reverb_port=port)
        joining = ClusterConfig(
            replay_buffer_server_address=serving.address,
            cluster_key=cluster.cluster_key,
            connect_timeout_secs=cluster.connect_timeout_secs,
        )
        actors = [f"actor-{number}" for number in range(_num_actors(config))]
        learner = _Learner(
            joining, folder.root, given, learner_environment, launched_at, len(actors), to_callbacks
        )
        roles = [
            Role(
                "replay",
                lambda stack: replay.replay(stack, serving, folder.root, queues(config)),
                needs_tensorflow=False,
            ),
            *(
                Role(name, _worker("actor", joining, folder.root, name), runs_environments=True)
                for name in actors
            ),
            Role(
                "evaluator",
                _worker("evaluator", joining, folder.root, "evaluator"),
                runs_environments=True,
            ),
        ]
        logs.show_only_warnings()
        _supervise(config, folder, learner, roles, port)


def learner(
    cluster: ClusterConfig, root_dir: str, given: dict[str, Any], launched_at: float
) -> None:
    """Runs one learner in this process, or several as child processes that restart together.

    `given` holds the settings from the command line, and `launched_at` is the `time.monotonic()` of
    the launch.
    """
    folder = open_folder(root_dir)
    config = preflight.resolve_run(folder, given).config
    tables = None if cluster.replay_buffer_server_address else queues(config)
    if tables:
        installation.ready(cluster.reverb_env)
    chief = _Learner(cluster, folder.root, given, dict(os.environ), launched_at, tables=tables)
    if config.num_learners == 1:
        process.run(chief)
    _supervise(config, folder, chief, [], cluster.reverb_port)


def _supervise(
    config: Config, folder: Folder, chief: "_Learner", others: list[Role], reverb_port: int | None
) -> None:
    learners = functools.partial(_learners, config, chief, reverb_port)
    frozen_after_secs = max(config.step_timeout_secs, _MIN_FROZEN_SECS)
    with folder.locked(""):  # Makes the folder.
        progress = functools.partial(_iterations_done, folder, Presence(folder))
    label = f"--root_dir={folder.root}"
    supervisor = Supervisor(learners, others, label, frozen_after_secs, progress)
    supervisor.run(load_tensorflow=functools.partial(_load_shared_modules, config))


def _load_shared_modules(config: Config) -> None:
    """Imports the slow modules once, so that the forked roles need not each import them."""
    runtime.load("distrl.launch.learner")
    if config.model.torso:
        with contextlib.suppress(ImportError):  # Building the torso reports a missing backend.
            importlib.import_module("keras")


def _learners(config: Config, chief: "_Learner", reverb_port: int | None) -> list[Role]:
    """Returns a `Role` for each learner process, starting with rank 0, which runs `chief`.

    Each call makes new pipes and picks new ports other than `reverb_port`, so that no message from
    an earlier group can arrive.
    """
    if config.num_learners == 1:
        # A TPU learner is spawned: a fork would inherit TensorFlow loaded without its TPU library.
        return [
            Role("learner", chief, start_method="spawn" if config.strategy == "tpu" else "fork")
        ]
    free: set[int] = set()
    while len(free) < config.num_learners:
        free |= {ports.pick_free()} - {reverb_port}
    first, *others = learner_group.members(list(free))
    return [
        Role("learner", copy.replace(chief, learners=first)),
        *(
            Role(f"learner-{learners.rank}", functools.partial(chief.follow, config, learners))
            for learners in others
        ),
    ]


def _num_actors(config: Config) -> int:
    if not config.data.from_actors:
        return 0
    if config.num_actors is None:
        cores = len(os.sched_getaffinity(0))
        # The learner gets a core of its own once there are enough to spare one.
        return min(cores - 1 if cores > 4 else cores, config.num_shards, MAX_ACTORS)
    if config.num_actors > config.num_shards:
        logger.warning(
            "Only %d of the %d actors will have work: there is one shard for each %d environments. "
            "Raise --num_envs or lower --envs_per_shard.",
            config.num_shards,
            config.num_actors,
            config.shard_size,
        )
    return config.num_actors


def _iterations_done(folder: Folder, presence: Presence) -> int:
    """Returns the number of lines in metrics.jsonl, or raises if the folder was moved or removed.

    The supervisor calls this before each restart, which must not begin a new run at the old path.
    """
    presence.require_in_place()
    return (folder.read(records.METRICS) or b"").count(b"\n")


@dataclasses.dataclass(frozen=True)
class _Learner:
    """The main function of a learner process. It is a class so that it can be pickled for spawn."""

    cluster: ClusterConfig
    root_dir: str
    given: dict[str, Any]
    environment: dict[str, str]  # `os.environ` from before the accelerators were hidden.
    launched_at: float
    num_actors: int | None = None  # Actors started with the learner, which share its console.
    to_callbacks: Channel | None = None
    learners: learner_group.LearnerGroup | None = None
    tables: ReplaySpec | None = None  # Set if the learner hosts the replay server.
    pickles: dict[str, bytes] = dataclasses.field(default_factory=handover.PICKLES.copy)

    def __call__(self, stack: contextlib.ExitStack) -> None:
        self._prepare()
        own_server = None
        if self.tables:
            own_server = stack.enter_context(server.serve(all_tables(self.tables), self.cluster))
        runtime.load("distrl.launch.learner").learner(
            stack,
            self.cluster,
            self.root_dir,
            self.given,
            self.launched_at,
            self.num_actors,
            self.to_callbacks,
            self.learners,
            own_server,
        )

    def follow(
        self, config: Config, learners: learner_group.LearnerGroup, stack: contextlib.ExitStack
    ) -> None:
        self._prepare()
        runtime.load("distrl.launch.learner").follower(stack, config, learners)

    def _prepare(self) -> None:
        os.environ.clear()
        os.environ.update(self.environment)
        handover.PICKLES.update(self.pickles)
        runtime.prepare()
        if self.num_actors is not None:
            logs.show_only_warnings()


def _worker(role: str, *arguments: Any) -> process.Main:
    return lambda stack: getattr(runtime.load("distrl.launch.workers"), role)(stack, *arguments)
