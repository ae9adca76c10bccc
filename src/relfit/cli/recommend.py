"""`relfit recommend learn`, `evaluate` and `top`."""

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
from relfit.errors import require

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
_SAVE = Option(metavar="MODEL", help="The checkpoint. If it exists, learning goes on from it.")


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[str | None, Option(help="blend (the default) or disgd.")] = None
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
    print(json.dumps({"learned": learned} | after) if as_json else summary)
    if stopped:
        raise typer.Exit(128 + signal.SIGINT)


@app.command()
@with_flag_groups
def evaluate(
    data: EventsArgument,
    *,
    n: Length = 10,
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
        result = rec.evaluate(source, n=n, protocol=protocol, **event_flags.options(save))
    names = "model", "protocol", "n", "events", "tested", "recall", "popularity"
    described = {name: getattr(result, name) for name in names} | {"load": result.load.to_pylist()}
    print(json.dumps(described) if as_json else result.summary())
    if plot:
        with store.replacing(plot) as file:
            result.plot().savefig(file, format=plot.suffix[1:].lower(), dpi=130)


@app.command()
@with_flag_groups
def top(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that learn wrote.")],
    users: Annotated[
        list[str] | None, Argument(metavar="[USER]...", help="By default, every user.")
    ] = None,
    *,
    n: Length = 10,
    seen: Annotated[bool, Option("--seen", help="Allow the user's own items.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV or Parquet file to write.")
    ] = None,
) -> None:
    """Write the best items for some users, as CSV with user, rank, item and score."""
    from relfit.cli.output import write_table
    from relfit.loading import load_recommender

    check_output(output, model)
    rec = load_recommender(model)
    write_table(rec.recommend_many(users or None, n=n, seen=seen), output)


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
