"""One function for each table of the page, giving its heading row and then the others."""

import statistics
from collections.abc import Iterable, Iterator

from experiments.results_page.sources import NAMES, Row, comparisons, load, short

Table = Iterator[list[str]]

# At a million env steps. The page says where they come from.
_BEST_KNOWN = {
    "HalfCheetah": 5819,
    "Hopper": 2609,
    "Walker2d": 3589,
    "Ant": 3258,
    "Humanoid": 2763,
    "Swimmer": 282,
    "Reacher": -4.1,
    "InvertedPendulum": 1000,
    "InvertedDoublePendulum": 9353,
}
_WORK = {
    "classic": "PPO, 10 epochs of minibatches of 64",
    "wide": "PPO, 4 epochs of 1,024",
    "classic_still": "`classic`, with the same fixed policy",
    "wide_still": "`wide`, likewise",
    "default": "PPO, 5 epochs of 256",
    "schulman17": "PPO, one environment",
    "cartpole": "PPO with Adam, 5 epochs of 256",
    "dict": "The same, in Python, with Dict observations",
    "lstm": "PPO with an LSTM of 128",
    "atari": "PPO with the Atari CNN",
    "a2c": "One update per 512 steps",
    "impala": "The same, with V-trace",
}
_WAITS = {
    "help": "`distrl train --help`",
    "eval": "`distrl eval`, 10 episodes",
    "report": "`distrl report`",
    "tflite": "`distrl export --format=tflite`",
    "onnx": "`distrl export --format=onnx`",
    "resume": "A resume, until its first update",
    "stop": "SIGTERM, until the exit",
    "checkpoint": "A checkpoint, in the background",
    "first_export": "The first SavedModel, in the background",
    "later_export": "Each later one",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _each(values: Iterable[float]) -> str:
    return " / ".join(map(number, values))


def versions() -> Table:
    yield ["Contender", "Packages"]
    for name, packages in (
        load("throughput")["versions"] | load("time_to_return")["versions"]
    ).items():
        yield [NAMES[name], ", ".join(f"{package} {v}" for package, v in packages.items())]


def ppo_returns() -> Table:
    yield ["Task", "distrl", "Best known", "By seed", "Whole run"]
    for ours, _ in comparisons("time_to_return", "ppo_return"):
        task, scores = short(ours["task"]), [each["final_return"] for each in ours["attempts"]]
        secs = statistics.median(each["curve"][-1][1] for each in ours["attempts"])
        mean = f"**{number(statistics.fmean(scores))}**"
        yield [task, mean, number(_BEST_KNOWN[task]), _each(scores), f"{secs:.0f} s"]


def _secs(row: Row) -> float:
    """The median, or if that was not reached, the least time that a seed was given."""
    return row["secs"] or min(each["cap_secs"] for each in row["attempts"])


def _over(row: Row) -> str:
    return "" if row["secs"] else "over "


def _ratio(pairs: list[tuple[Row, Row]]) -> str:
    """The peers' times over distrl's, in geometric mean."""
    if not all(ours["secs"] for ours, _ in pairs):
        return ""
    mean = statistics.geometric_mean(_secs(peer) / ours["secs"] for ours, peer in pairs)
    return f"**{max(_over(peer) for _, peer in pairs)}{mean:.1f}x**"


def _attempts(row: Row) -> str:
    return " / ".join(
        f"{each['secs']:.0f}" if each["secs"] else f"({number(each['best_return'] or 0)})"
        for each in row["attempts"]
    )


def _races(*settings: str) -> Table:
    yield ["Mark", "distrl", "By seed", "Peer", "By seed", "Peer / distrl"]
    for ours, peer in comparisons("time_to_return", *settings):
        who = "" if len(settings) == 1 else f"{ours['flagfile']['algorithm'].upper()}, "
        cells = [f"{who}{short(ours['task'])} {ours['mark']:,}"]
        cells += [f"**{_over(ours)}{_secs(ours):.1f} s**", _attempts(ours)]
        if peer:
            theirs = f"{NAMES[peer['contender']]}, {_over(peer)}{_secs(peer):.0f} s"
            yield [*cells, theirs, _attempts(peer), _ratio([(ours, peer)])]
        else:
            yield [*cells, "", "", ""]


def ppo_races() -> Table:
    yield from _races("ppo_return")
    pairs = [(ours, peer) for ours, peer in comparisons("time_to_return", "ppo_return") if peer]
    if pairs:
        yield ["Geometric mean", "", "", "", "", _ratio(pairs)]


def off_policy_races() -> Table:
    return _races("sac_return", "td3_return")


def _speeds(ours: Row, peer: Row, unit: str) -> list[str]:
    theirs = f"{NAMES[peer['contender']]} {number(peer[unit])}"
    return [number(ours[unit]), theirs, f"**{peer['distrl_ratio']:.1f}x**"]


def speeds() -> Table:
    yield ["Settings", "Task", "distrl", "Peer", "Ratio", "First update", "The peer's"]
    for settings, work in _WORK.items():
        for index, (ours, peer) in enumerate(comparisons("throughput", settings)):
            starts = (f"{row['first_update_secs']:.1f} s" for row in (ours, peer))
            name = "" if index else f"`{settings}`: {work}"
            yield [name, short(ours["task"]), *_speeds(ours, peer, "env_steps_per_sec"), *starts]


def off_policy_speeds() -> Table:
    yield ["Algorithm", "64x64, batch 64", "Peer", "Ratio", "256x256, batch 256", "Peer", "Ratio"]
    for name in ("sac", "td3", "dqn"):
        pairs = comparisons("throughput", f"{name}_small", f"{name}_large")
        yield [name.upper(), *(c for pair in pairs for c in _speeds(*pair, "train_steps_per_sec"))]


def releases() -> Table:
    yield ["Settings", "Task", "Steps/s", "0.3.0", "Ratio", "First update", "0.3.0", "Ratio"]
    rows = load("releases")["results"]
    for ours, old in comparisons("releases", *dict.fromkeys(row["settings"] for row in rows)):
        unit = next(key for key in ours if key.endswith("_steps_per_sec"))
        now, before = (row["first_update_secs"] for row in (ours, old))
        speeds = [number(ours[unit]), number(old[unit]), f"**{old['distrl_ratio']:.2f}x**"]
        starts = [f"{now:.1f} s", f"{before:.1f} s", f"**{before / now:.2f}x**"]
        yield [f"`{ours['settings']}`", short(ours["task"]), *speeds, *starts]


def default_returns() -> Table:
    yield ["Task and flags", "Env steps", "Mean", "By seed"]
    for name, result in load("returns").items():
        scores, steps = [run["return"] for run in result["runs"]], result["runs"][0]["env_steps"]
        yield [name, f"{steps:,}", f"**{number(result['mean_return'])}**", _each(scores)]


def marks() -> Table:
    yield ["Algorithm", "Task and mark", "Env steps, by seed", "Played again"]
    for name, result in load("marks").items():
        mark, runs = f"{result['env_name']}, {result['score']}", result["runs"]
        again = number(min(run["played_again"] for run in runs))
        yield [f"`{name}`", mark, _each(run["reached_at"] for run in runs), again]


def waits() -> Table:
    results = load("waits")
    sizes = {name: results[name] for name in ("small", "large")}
    yield ["Wait", *map(str.capitalize, sizes)]
    for key, name in _WAITS.items():
        yield [name, *(f"{size['secs'][key]:.2g} s" for size in sizes.values())]


def memory() -> Table:
    yield ["Process", "Peak", "Growth"]
    for row in load("memory")["results"][0]["processes"]:
        if row["name"] not in ("sh", "python"):  # Helpers of a few MB.
            yield [row["name"], f"{row['peak_mb']:.0f} MB", f"{row['growth_mb']:+.1f} MB"]


def scaling() -> Table:
    results = load("scaling")
    tls, actors = results["tls"], results["actors"]
    yield ["Measurement", "Env steps/s", "Against"]
    secure, plain = (statistics.median(tls["env_steps_per_sec"][k]) for k in ("tls", "loopback"))
    share = f"{number(plain)} on loopback: {tls['ratio_of_medians']:.0%}"
    yield ["Every role through TLS, median of three", number(secure), share]
    one, many = actors["env_steps_per_sec"].values()
    share = f"{number(one)} for one: {actors['efficiency']:.0%} of 32 times as much"
    yield ["32 actors on a simulator that sleeps 10 ms a step", number(many), share]
    for size, row in results["intake"]["weights"].items():
        load_ = f"{row['learner_cores']} cores in the learner, {row['replay_cores']} in the server"
        yield [f"Intake with {size} weights", number(row["env_steps_per_sec"]), load_]


def sizes() -> Table:
    results = load("scaling")["sizes"]
    yield ["Size", "MLP", "LSTM"]
    for size in (key.removeprefix("mlp, ") for key in results if key.startswith("mlp")):
        rows = (results[f"{network}, {size}"] for network in ("mlp", "lstm"))
        yield [size, *(f"{r['secs_per_iteration']:.3f} s, {r['peak_mb']:,} MB" for r in rows)]


def replay() -> Table:
    by_steps = load("scaling")["replay"]["learner_mb"]
    yield ["Env steps", *by_steps]
    yield ["The learner", *(f"{size:.0f} MB" for size in by_steps.values())]
