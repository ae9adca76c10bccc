"""Groups of flags that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import relfit

if TYPE_CHECKING:
    from relfit.io import Source

AsJson = Annotated[bool, Option("--json", help="Print JSON in place of the summary.")]
PathLambda = Annotated[float | None, Option("--lambda", help="For a path; by default lambda_1se.")]


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of each dataclass that it takes, as flags."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(own[name].annotation).parameters
        for name, parameter in own.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def grouped(**flags: Any) -> None:
        for name, fields in groups.items():
            flags[name] = own[name].annotation(**{field: flags.pop(field) for field in fields})
        command(**flags)

    flat = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in groups.get(name, {name: own[name]}).values()
    ]
    grouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped


@dataclass(frozen=True)
class ReadFlags:
    sep: Annotated[str | None, Option(help="The text between fields.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, '.' or ','.")] = None
    encoding: Annotated[str | None, Option(help="The file's encoding, if not UTF-8.")] = None
    na: Annotated[list[str] | None, Option(help="A text that means missing. Repeatable.")] = None
    types: Annotated[
        list[str] | None, Option(metavar="COLUMN=TYPE", help="Such as zip=text. Repeatable.")
    ] = None
    columns: Annotated[
        str | None, Option(metavar="A,B,...", help="The names, for a file with no header.")
    ] = None
    skip: Annotated[int | None, Option(help="The number of lines above the header.")] = None
    footer: Annotated[int | None, Option(help="The number of lines at the end to leave out.")] = (
        None
    )
    quote: Annotated[str | None, Option(help="The quotation mark; '' if quotes are text.")] = None
    first_year: Annotated[
        int | None, Option(help="The earliest year that two digits can mean.")
    ] = None
    sheet: Annotated[str | None, Option(help="A workbook's sheet, by name or from 1.")] = None
    query: Annotated[str | None, Option(help="The SELECT to run on PostgreSQL.")] = None

    def open(self, data: str) -> "Source":
        if bad := [pair for pair in self.types or () if "=" not in pair]:
            raise relfit.Error(f"--types takes COLUMN=TYPE, such as zip=text, not {bad[0]!r}")
        types = self.types and dict(pair.rsplit("=", 1) for pair in self.types)
        columns = self.columns and [name.strip() for name in self.columns.split(",")]
        options: dict[str, Any] = vars(self) | {"types": types, "columns": columns}
        return relfit.read(data, **options)


@dataclass(frozen=True)
class WorkerFlags:
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None
    workers: Annotated[int | None, Option(help="Run on this many Ray workers.")] = None
    address: Annotated[str | None, Option(help="Join the Ray cluster at this address.")] = None
    stragglers: Annotated[int | None, Option(help="How many workers may be late.")] = None
    start_timeout: Annotated[
        float | None, Option(help="Seconds to wait for the workers. By default, 300.")
    ] = None

    @contextmanager
    def started(self) -> Iterator[dict[str, Any]]:
        """Start a cluster if the flags ask for one, and give `threads`, `cluster` and the like."""
        here = {k: v for k, v in vars(self).items() if k in ("memory_limit", "threads")}
        asked = {k: v for k, v in vars(self).items() if k not in here and v is not None}
        if not asked:
            yield here
            return
        if self.workers is None and self.address is None:
            flag = next(iter(asked)).replace("_", "-")
            raise relfit.Error(f"--{flag} needs --workers or --address")
        with relfit.Cluster(**asked) as cluster:
            yield here | {"cluster": cluster}


@dataclass(frozen=True)
class FitWorkerFlags(WorkerFlags):
    scheme: Annotated[str | None, Option(help="replicas, or a gradient code.")] = None
    memory_limit: Annotated[str, Option(help="Rows beyond this spill to disk.")] = "1GB"


def check_output(output: Path | None, *inputs: str | Path) -> None:
    """Refuse an output that is served, has no folder or is an input, before any long work."""
    from relfit import store

    if output is None:
        return
    store.refuse_served(output)
    target = output.expanduser().resolve()
    if not target.parent.is_dir():
        raise relfit.Error(f"cannot write {output}: there is no folder {output.parent}")
    if any(target == Path(name).expanduser().resolve() for name in inputs):
        raise relfit.Error(f"writing {output} would destroy this command's input. Name another.")
