"""Finds the variant in which a contender is fastest, and remembers what the search measured."""

import dataclasses
import json
from pathlib import Path

import machine
import results
import throughput
from contenders import Contender, Variant
from workloads import Workload


@dataclasses.dataclass(frozen=True)
class Choice:
    """A variant, and the speeds by label that it was chosen on. Those are biased by the choice."""

    variant: Variant
    probe: dict[str, float]


def best_variant(
    workload: Workload, contender: Contender, cache: Path, probe_secs: float, again: bool
) -> Choice:
    """Probes the variants that `cache` lacks, or all `again`. With no time to, takes the first."""
    variants = {variant.label: variant for variant in contender.variants(workload)}
    hardware = machine.describe()
    key = f"{workload}, {contender.name}, {hardware['usable_cores']} x {hardware['cpu']}"
    searches = json.loads(cache.read_text()) if cache.exists() else {}
    known = {} if again else searches.get(key, {})
    probe = {label: rate for label, rate in known.items() if label in variants}
    if len(variants) > 1 and probe_secs:
        for label in [label for label in variants if label not in probe]:
            timing = throughput.measure(variants[label].command, probe_secs)
            throughput.show("probe", workload, f"{contender.name} ({label})", timing)
            probe[label] = timing.rate(workload.unit)
        results.write_json(cache, {**searches, key: probe})
    return Choice(variants[max(variants, key=lambda label: probe.get(label, 0))], probe)
