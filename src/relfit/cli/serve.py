"""`relfit serve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import relfit
from relfit.cli.options import PathLambda, with_flag_groups
from relfit.cli.recommend import ModelFlags


@dataclass(frozen=True)
class TopicFlags:
    user: Annotated[str, Option(metavar="KEY", help="In the topic: who acted.")] = "user"
    item: Annotated[str, Option(metavar="KEY", help="On what.")] = "item"
    time: Annotated[str, Option(metavar="KEY", help="When; '' if it is not to be read.")] = "time"
    kind: Annotated[str | None, Option(metavar="KEY", help="How. By default, kind.")] = None
    rating: Annotated[str, Option(metavar="KEY", help="For --min-rating.")] = "rating"
    min_rating: Annotated[float | None, Option(help="Leave out its events rated lower.")] = None
    rejects: Annotated[
        Path | None, Option(metavar="FILE", help="Append its bad messages here.")
    ] = None


@with_flag_groups
def serve(
    model_: Annotated[Path, Argument(metavar="MODEL", help="A saved model of any kind.")],
    *,
    host: Annotated[
        str, Option(help="Any address but loopback needs the variable RELFIT_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    lambda_: PathLambda = None,
    new: Annotated[
        bool, Option("--new", help="If there is no such file, start an empty recommender.")
    ] = False,
    model_flags: ModelFlags,
    follow: Annotated[
        str | None, Option(metavar="kafka://HOST:PORT/TOPIC", help="Learn this topic's events.")
    ] = None,
    topic_flags: TopicFlags,
) -> None:
    """Answer predictions or recommendations over HTTP, with a status page."""
    from relfit import serve as http
    from relfit.loading import kind_of

    path = model_  # --model has the plain name

    if follow is None and topic_flags != TopicFlags():
        raise relfit.Error(
            "the flags from --user to --rejects are about a topic, so they need --follow. "
            "POST /events takes the keys user, item, time and kind."
        )
    if follow is not None and not follow.startswith("kafka://"):
        raise relfit.Error("--follow takes a Kafka address, such as kafka://host:9092/topic")
    if not path.expanduser().exists():
        if not new:
            raise relfit.Error(
                f"cannot open {path}: no such file. For an empty recommender, add --new."
            )
    elif (follow or model_flags != ModelFlags()) and kind_of(path).task != "recommender":
        raise relfit.Error(f"{path} is a regression: its flags are --host, --port and --lambda")
    keys = vars(topic_flags) | {"time": topic_flags.time or None}
    del keys["rejects"]
    topic = None if follow is None else http.TopicOptions(follow, keys, topic_flags.rejects)
    http.serve(
        path, host=host, port=port, lambda_=lambda_, open_recommender=model_flags.open, topic=topic
    )
