"""The text of EXPLAIN."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from relfit.runtime import format_size
from relfit.sql.compiler import Variant
from relfit.sql.engine import Engine
from relfit.sql.plan.printing import printed
from relfit.sql.scheduler.describe import Describer
from relfit.sql.scheduler.runner import ExecutionStats, FrameRunner
from relfit.sql.versions.graph import VersionGraph
from relfit.tensor.sharding.backend import ShardedBackend
from relfit.tensor.sharding.dry_run import dry_run
from relfit.tensor.sharding.task_graph import WAYS, TaskGraph

PLAN = pa.schema({"plan": pa.string()}, metadata={"relfit": "plan"})
_FRAMES_SHOWN = 8
_VERSIONS_SHOWN = 6


def explain(describer: Describer) -> Iterator[str]:
    counts = Counter(variant for _, variant in describer.variants())
    yield from _frames(describer)
    yield from _resources(describer.engine)
    for heading, variant in _variants(describer, counts):
        yield f"{heading}: {_some(counts[variant], 'version')}, {_engine(variant)}"
        yield from _tree(variant)
    if sharded := describer.engine.sharded:
        yield from _dry_run(describer, sharded)


def _dry_run(describer: Describer, sharded: ShardedBackend) -> Iterator[str]:
    """Sizes are known only as a plan runs, so the driver runs its own part of the first frames."""
    with dry_run(sharded) as tasks:
        scheduler = FrameRunner(describer.engine, describer.graph)
        scheduler.run(_FRAMES_SHOWN)
    for heading, variant in _variants(scheduler.describer, scheduler.tallies):
        yield from (f"{heading}: {each}" for each in scheduler.tallies[variant].partitioning)
    yield f"bytes moved in {_some(scheduler.frames, 'frame')}: {_moved(tasks)}"


def _moved(tasks: TaskGraph) -> str:
    return ", ".join(f"{format_size(tasks.traffic[way])} {way}" for way in WAYS)


def analyze(scheduler: FrameRunner, seconds: float) -> Iterator[str]:
    yield from _frames(scheduler.describer)
    yield from _resources(scheduler.describer.engine)
    yield from outcomes(scheduler, seconds)


def outcomes(scheduler: FrameRunner, seconds: float) -> Iterator[str]:
    tallies = {variant: tally for variant, tally in scheduler.tallies.items() if tally.versions}
    for heading, variant in _variants(scheduler.describer, tallies):
        tally = tallies[variant]
        time = f"{tally.seconds * 1000:,.1f} ms"
        yield f"{heading}: {_some(tally.versions, 'version')}, {_engine(variant)}, {time}"
        yield from _tree(variant)
        yield from _outcome(variant, tally)
        yield from (f"  {each}" for each in tally.partitioning)
    if sharded := scheduler.describer.engine.sharded:
        yield f"bytes moved: {_moved(sharded.tasks)}"
    queries = f"{scheduler.queries:,} DuckDB {'query' if scheduler.queries == 1 else 'queries'}"
    yield f"total time: {seconds * 1000:,.1f} ms, with {queries}"


def _frames(describer: Describer) -> Iterator[str]:
    graph, lines, count = describer.graph, [], 0
    for count, frame in enumerate(describer.frames(), 1):
        if count <= _FRAMES_SHOWN:
            size = sum(describer.outline(v).operators for v in frame if v not in graph.kept)
            lines.append(f"frame {count}: {_some(size, 'operator')}: {_listed(graph, frame)}")
    kept = f", {len(graph.kept):,} of them materialised," if graph.kept else ""
    yield f"{_some(len(graph), 'version')}{kept} in {_some(count, 'frame')}"
    yield from lines
    if count > _FRAMES_SHOWN:
        yield f"... and {_some(count - _FRAMES_SHOWN, 'more frame')}"


def _resources(engine: Engine) -> Iterator[str]:
    if engine.on_device:
        yield f"device: PyTorch's {engine.on_device.device.handle}"
    if engine.memory_limit:
        yield f"may spill to disk: sharded tensors beyond {format_size(engine.memory_limit)}"
    if spiller := engine.duck.spiller:
        yield f"may spill to disk: keys and numbers beyond {format_size(spiller.threshold)}"


def _listed(graph: VersionGraph, frame: Sequence[int]) -> str:
    if len(frame) <= _VERSIONS_SHOWN:
        return ", ".join(map(graph.label, frame))
    first = ", ".join(map(graph.label, frame[: _VERSIONS_SHOWN - 2]))
    return f"{first}, ... {graph.label(frame[-1])} ({len(frame)} versions)"


def _variants(
    describer: Describer, used: Mapping[Variant, object]
) -> Iterator[tuple[str, Variant]]:
    def position(number: int) -> tuple[bool, int]:
        rule = describer.graph.rules[number]
        return not rule.table, rule.place.position

    for number in sorted(describer.compiled, key=position):
        compiled = describer.compiled[number]
        for variant in compiled.variants.values():
            if variant in used:
                yield compiled.rule.heading, variant
    yield from ((rule.heading, x) for x, rule in describer.derived.items() if x in used)


def _engine(variant: Variant) -> str:
    return "on arrays" if variant.program else "on DuckDB"


def _tree(variant: Variant) -> Iterator[str]:
    if variant.program is None:
        return iter([f"  reason: {variant.reason}"])
    return (
        f"  {line}" for line in printed(variant.program.plan, variant.names or variant.schema.names)
    )


def _outcome(variant: Variant, tally: ExecutionStats) -> Iterator[str]:
    if tally.events:
        events = sorted((+tally.events).items())
        yield "  ran: " + ", ".join(f"{event} {count:,}" for event, count in events)
    if variant.program and (left := tally.versions - tally.on_arrays):
        yield f"  {_some(left, 'version')} ran on DuckDB: {tally.refusal}"


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
