"""`relfit recommend`: commands that learn, list, and change a saved recommender."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import relfit
from relfit.cli.options import AsJson, ReadFlags, WorkerFlags, check_output, with_flag_groups
from relfit.cli.terminal import show
from relfit.errors import require, some_of

if TYPE_CHECKING:
    from relfit.recommend import Recommender

app = typer.Typer(help="Learn from a stream of events, and recommend.", no_args_is_help=True)

EventsArgument = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A file, a glob in quotes, an address, kafka://HOST:PORT/TOPIC, "
        "or - for JSON Lines on standard input.",
    ),
]
Length = Annotated[int, Option("-n", "--n", help="The length of a list.")]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A file that learn wrote.")]
ItemsArgument = Annotated[list[str], Argument(metavar="ITEM...")]
Seen = Annotated[bool, Option("--seen", help="Allow the user's own items.")]
Output = Annotated[Path | None, Option("--output", "-o", help="A CSV or Parquet file to write.")]
_SAVE = Option(metavar="MODEL", help="The checkpoint. If it exists, learning goes on from it.")


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[str | None, Option(help="blend (the default) or disgd.")] = None
    weights: Annotated[
        str | None, Option(metavar="KIND=WEIGHT,...", help="Such as view=1,purchase=4,return=-4.")
    ] = None
    seen_kinds: Annotated[
        str | None,
        Option(
            metavar="KIND,...",
            help="Those that make an item seen. By default, the heaviest and the negative.",
        ),
    ] = None
    splits: Annotated[int | None, Option(help="The grid's columns. By default 1.")] = None
    extra: Annotated[int | None, Option(help="Its rows beyond that. By default 0.")] = None
    seed: Annotated[int | None, Option(help="For disgd's first vectors.")] = None
    factors: Annotated[int | None, Option(help="For disgd. By default 10.")] = None
    learning_rate: Annotated[float | None, Option(help="For disgd. By default 0.05.")] = None
    regularization: Annotated[float | None, Option(help="For disgd. By default 0.01.")] = None
    init: Annotated[str | None, Option(help="For disgd: random (the default) or shared.")] = None

    def open(self, checkpoint: Path | None) -> "Recommender":
        """A new model, or the one in the checkpoint if the flags agree with it."""
        from relfit.loading import load_recommender

        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.weights is not None:
            given["weights"] = _parsed_weights(self.weights)
        if self.seen_kinds is not None:
            given["seen_kinds"] = sorted({x.strip() for x in self.seen_kinds.split(",")} - {""})
        if checkpoint is None or not checkpoint.expanduser().exists():
            return relfit.Recommender(**given)
        saved = load_recommender(checkpoint)
        if not given.items() <= saved._grid.settings.arguments().items():
            raise relfit.Error(
                f"{checkpoint} holds {saved!r}, which other options cannot change. "
                "Leave them out, or name another file."
            )
        return saved


@dataclass(frozen=True)
class EventFlags:
    user: Annotated[str, Option(metavar="COLUMN", help="Who acted.")] = "user"
    item: Annotated[str, Option(metavar="COLUMN", help="On what.")] = "item"
    time: Annotated[str, Option(metavar="COLUMN", help="When; '' for the order given.")] = "time"
    kind: Annotated[
        str | None, Option(metavar="COLUMN", help="Of what kind. With --weights, by default kind.")
    ] = None
    rating: Annotated[str, Option(metavar="COLUMN", help="For --min-rating.")] = "rating"
    min_rating: Annotated[float | None, Option(help="Leave out events rated lower.")] = None
    checkpoint_seconds: Annotated[float, Option(help="How often to save.")] = 30
    follow: Annotated[
        bool | None, Option(help="Wait at the end of a Kafka topic. By default, learn does.")
    ] = None
    rejects: Annotated[
        Path | None, Option(metavar="FILE", help="Append a live stream's bad rows here.")
    ] = None

    def options(self, checkpoint: Path | None) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return given | {"time": self.time or None, "checkpoint": checkpoint}


@dataclass(frozen=True)
class FilterFlags:
    where: Annotated[
        list[str] | None,
        Option(metavar="NAME:VALUE", help="Only items with this attribute. Repeatable."),
    ] = None
    among: Annotated[
        list[str] | None, Option(metavar="ITEM", help="Only these items. Repeatable.")
    ] = None

    def options(self) -> dict[str, Any]:
        where: dict[str, list[str]] = {}
        for condition in self.where or ():
            name, colon, value = condition.partition(":")
            if not colon:
                raise relfit.Error(f"--where takes NAME:VALUE, as in category:tea, not {name!r}")
            where.setdefault(name, []).append(value)
        return {"where": where, "among": self.among or None}


@app.command()
@with_flag_groups
def learn(
    data: EventsArgument,
    *,
    save: Annotated[Path, _SAVE],
    model_flags: ModelFlags,
    event_flags: EventFlags,
    as_json: AsJson = False,
    reading: ReadFlags,
    workers: WorkerFlags,
) -> None:
    """Learn events into a saved model. Ctrl-C saves it too."""
    with _open_model_and_events(data, save, model_flags, reading, workers) as (rec, source):
        before, stopped = rec.stats(), True
        with suppress(KeyboardInterrupt):
            rec.learn(source, **event_flags.options(save))
            stopped = False
        after = rec.stats()
    learned, rejected = (after[name] - before[name] for name in ("events", "rejected"))
    held = [_plural(after[f"{noun}s"], noun) for noun in ("event", "user", "item")]
    aside = f", and set aside {rejected:,}" if rejected else ""
    summary = f"learned {_plural(learned, 'event')}{aside}\n{save} has {', '.join(held)}"
    show(json.dumps({"learned": learned} | after) if as_json else summary)
    if stopped:
        raise typer.Exit(128 + signal.SIGINT)


@app.command()
@with_flag_groups
def evaluate(
    data: EventsArgument,
    *,
    n: Length = 10,
    seen: Annotated[bool, Option("--seen", help="Let a repeat be a hit.")] = False,
    protocol: Annotated[str, Option(help="merged, or the paper's: owner.")] = "merged",
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw a PNG, SVG or PDF.")] = None,
    save: Annotated[Path | None, _SAVE] = None,
    model_flags: ModelFlags,
    event_flags: EventFlags,
    as_json: AsJson = False,
    reading: ReadFlags,
    workers: WorkerFlags,
) -> None:
    """Test each event and then learn it, and print the recall beside popularity's."""
    from relfit import store

    if plot:
        check_output(plot, data, *filter(None, [save]))
        require("matplotlib", "plot").use("Agg")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise relfit.Error(f"cannot draw {plot}: name a .png, .svg or .pdf file")
    with _open_model_and_events(data, save, model_flags, reading, workers) as (rec, source):
        options = event_flags.options(save)
        result = rec.evaluate(source, n=n, seen=seen, protocol=protocol, **options)
    names: tuple[str, ...] = (
        "model",
        "protocol",
        "n",
        "events",
        "tested",
        "recall",
        "ndcg",
        "coverage",
    )
    names += "popularity", "decayed_popularity"
    described = {name: getattr(result, name) for name in names} | {"load": result.load.to_pylist()}
    show(json.dumps(described) if as_json else result.summary())
    if plot:
        with store.replacing(plot) as file:
            result.plot().savefig(file, format=plot.suffix[1:].lower(), dpi=130)


@app.command()
@with_flag_groups
def top(
    model: ModelArgument,
    users: Annotated[
        list[str] | None, Argument(metavar="[USER]...", help="By default, every user.")
    ] = None,
    *,
    n: Length = 10,
    seen: Seen = False,
    filters: FilterFlags,
    output: Output = None,
) -> None:
    """Write the best items for some users, as CSV with user, rank, item and score."""
    from relfit.cli.output import write_table
    from relfit.loading import load_recommender

    check_output(output, model)
    rec = load_recommender(model)
    write_table(rec.recommend_many(users or None, n=n, seen=seen, **filters.options()), output)


@app.command()
@with_flag_groups
def similar(
    model: ModelArgument,
    items: ItemsArgument,
    *,
    n: Length = 10,
    filters: FilterFlags,
    output: Output = None,
) -> None:
    """Write the items that go with some items, as CSV with item, rank, similar and score."""
    import pyarrow as pa

    from relfit.cli.output import write_table
    from relfit.loading import load_recommender
    from relfit.recommend.state.ids import id_column

    check_output(output, model)
    rec = load_recommender(model)
    rows = [
        (item, rank, *pair)
        for item in _known_items(rec, items, model)
        for rank, pair in enumerate(rec.similar(item, n, **filters.options()), 1)
    ]
    own, ranks, others, scores = map(list, zip(*rows, strict=True) if rows else [()] * 4)
    columns = (
        id_column(own),
        pa.array(ranks, "int64"),
        id_column(others),
        pa.array(scores, "double"),
    )
    write_table(pa.table(list(columns), ["item", "rank", "similar", "score"]), output)


@app.command("items")
@with_flag_groups
def set_items(
    model: ModelArgument,
    data: Annotated[str, Argument(metavar="DATA", help="A table with the column item.")],
    *,
    reading: ReadFlags,
) -> None:
    """Add or update items. The other columns are their attributes."""
    with _changing(model) as rec:
        rec.set_items(reading.open(data))
    show(f"{model} has {_plural(rec.stats()['items'], 'item')}")


@app.command()
def hide(model: ModelArgument, items: ItemsArgument) -> None:
    """Keep items out of every list, even if they are yet to appear."""
    with _changing(model) as rec:
        new = [item for item in items if not rec.get_items([item])]
        rec.set_items([{"item": item, "hidden": True} for item in items])
    aside = f". Yet to appear: {some_of(new)}" if new else ""
    show(f"hid {_plural(len({*items}), 'item')}{aside}")


@app.command()
def unhide(model: ModelArgument, items: ItemsArgument) -> None:
    """Let hidden items be listed again."""
    with _changing(model) as rec:
        rec.set_items([{"item": item, "hidden": False} for item in _known_items(rec, items, model)])
    show(f"showed {_plural(len({*items}), 'item')}")


@app.command()
def erase(model: ModelArgument, users: Annotated[list[str], Argument(metavar="USER...")]) -> None:
    """Erase users' ids and histories from a model and its journal."""
    with _changing(model) as rec:
        unknown = [user for user in users if not rec.history(user, 1)]
        for user in users:
            rec.forget(user)
    aside = f". Not in {model}: {some_of(unknown)}" if unknown else ""
    show(f"erased {_plural(len({*users} - {*unknown}), 'user')}{aside}")


@app.command()
def merge(
    model: ModelArgument,
    visitor: Annotated[str, Argument(metavar="VISITOR", help="The id before the login.")],
    user: Annotated[str, Argument(metavar="USER", help="The id after it.")],
) -> None:
    """Move a visitor's history to a user, and erase the visitor."""
    with _changing(model) as rec:
        is_known = bool(rec.history(visitor, 1))
        rec.merge(visitor, user)
    show(f"merged {visitor!r} into {user!r}" if is_known else f"{visitor!r} is not in {model}")


@contextmanager
def _changing(path: Path) -> Iterator["Recommender"]:
    """Load a model and save it again. No server can start on it meanwhile."""
    from relfit.loading import load_recommender
    from relfit.store.locks import resolved, writing

    def version() -> int | None:
        return resolved(path).stat().st_mtime_ns if resolved(path).exists() else None

    with writing(path):
        loaded, rec = version(), load_recommender(path)
        yield rec
        if version() != loaded:
            raise relfit.Error(f"another process has just written {path}. Try again when it ends.")
        rec.save(path)


def _known_items(rec: "Recommender", items: list[str], path: Path) -> list[Any]:
    if unknown := [item for item in items if not rec.get_items([item])]:
        raise relfit.Error(f"{path} has no item {some_of(unknown)}")
    return [row["item"] for row in rec.get_items(items)]


def _parsed_weights(text: str) -> dict[str, float]:
    pairs = [part.rpartition("=") for part in text.split(",")]
    with suppress(ValueError):
        weights = {kind.strip(): float(weight) for kind, _, weight in pairs}
        if len(weights) == len(pairs) and all(weights):
            return weights
    raise relfit.Error(f"--weights takes each kind once, as in view=1,purchase=4, not {text!r}")


@contextmanager
def _open_model_and_events(
    data: str, save: Path | None, model_flags: ModelFlags, reading: ReadFlags, workers: WorkerFlags
) -> Iterator[tuple["Recommender", Any]]:
    from relfit.recommend.events.streams import is_live

    check_output(save, data)
    if is_live(data) and reading != ReadFlags():
        raise relfit.Error("a live stream is JSON Lines in UTF-8, and takes no options for files")
    source = data if is_live(data) else reading.open(data)
    rec = model_flags.open(save)
    # A service manager's request to stop is treated as Ctrl-C is.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with workers.started() as where:
            yield rec.run_on(**where), source
    finally:
        signal.signal(signal.SIGTERM, previous)


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
