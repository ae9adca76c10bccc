"""Opens a saved model, binds the port and runs Uvicorn."""

import asyncio
import gc
import ipaddress
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import uvicorn

from relfit import system
from relfit.errors import Error
from relfit.loading import kind_of, load_regression
from relfit.recommend import Recommender
from relfit.serve import predicting, recommending
from relfit.serve.app import make_app
from relfit.serve.description import model_digest
from relfit.serve.following import TopicFollower, TopicOptions
from relfit.serve.journaled import open_journaled

_MIN_TOKEN_LENGTH = 16
_STALLED_SECONDS = 1.0
_SWITCH_SECONDS = 0.0002


def serve(
    path: Path,
    *,
    host: str,
    port: int,
    lambda_: float | None,
    open_recommender: Callable[[Path], Recommender],
    topic: TopicOptions | None,
) -> None:
    """Serve until a signal comes. The URL is printed once the model is ready."""
    token = os.environ.get("RELFIT_TOKEN") or None
    if token is not None and (len(token) < _MIN_TOKEN_LENGTH or not token.isascii()):
        raise Error(f"RELFIT_TOKEN must have at least {_MIN_TOKEN_LENGTH} characters, all ASCII")
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(host, port, allow_remote=token is not None))
        digest = None
        if not path.expanduser().exists() or kind_of(path).task == "recommender":
            if lambda_ is not None:
                raise Error(f"--lambda is for a glmnet path, and {path} is a recommender")
            journaled = stack.enter_context(open_journaled(path, open_recommender))
            recommending.compile_kernels(journaled.model)
            follower = topic and TopicFollower(topic, journaled.model)
            routes = recommending.routes(journaled, follower)
        else:
            model = load_regression(path, lambda_)
            routes, digest = predicting.routes(model), model_digest(model)
        config = uvicorn.Config(
            make_app(routes, token, digest),
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
        )
        # No list should wait while the collector walks a million ids, or long for another thread.
        gc.freeze()
        sys.setswitchinterval(_SWITCH_SECONDS)
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        print(f"Serving {path} at {url}", file=sys.stderr, flush=True)
        _PromptServer(config).run([listener])


class _PromptServer(uvicorn.Server):
    """When it stops, it answers the requests that have arrived whole, and hangs up on the rest.

    Uvicorn's own timeout cancels every request alike, with a traceback for each.
    """

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logging.getLogger("uvicorn.error").addFilter(_is_no_write_after_hanging_up)
        hanging_up = asyncio.create_task(self._hang_up())
        await super().shutdown(sockets)
        hanging_up.cancel()

    async def _hang_up(self) -> None:
        connection: Any
        while True:
            await asyncio.sleep(_STALLED_SECONDS)
            for connection in list(self.server_state.connections):
                is_sending = connection.cycle is None or connection.cycle.more_body
                if is_sending or connection.transport.get_write_buffer_size():
                    connection.transport.abort()


def _is_no_write_after_hanging_up(record: logging.LogRecord) -> bool:
    """Of the requests pipelined on a connection, Uvicorn tells only the last that it has closed."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, RuntimeError) and "handler is closed" in str(error))


def _bind(host: str, port: int, allow_remote: bool) -> socket.socket:
    """Bind before the model is opened, so that a port in use is reported at once."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = addresses[0]
        if not allow_remote and not ipaddress.ip_address(address[0]).is_loopback:
            raise Error(
                f"other machines can reach {host}, so the server needs a token. Set the variable "
                "RELFIT_TOKEN to a long random text, and send it as 'Authorization: Bearer TOKEN'."
            )
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            system.reserve_address(listener)
            listener.bind(address)
            on_failure.pop_all()
            return listener
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on {host}, port {port}: {error}") from error
