"""`relfit serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relfit.cli.options import PathLambda


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model of any kind.")],
    *,
    host: Annotated[
        str, Option(help="Any address but loopback needs the variable RELFIT_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    new: Annotated[
        bool, Option("--new", help="If there is no such file, start an empty recommender.")
    ] = False,
    lambda_: PathLambda = None,
) -> None:
    """Answer predictions or recommendations over HTTP, with a status page."""
    from relfit import serve as http

    http.serve(model, host=host, port=port, new=new, lambda_=lambda_)
