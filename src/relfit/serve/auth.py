"""Access control: a bearer token if one is set, and otherwise local programs alone."""

import hmac
import re

from starlette.types import ASGIApp, Receive, Scope, Send

from relfit.serve.messages import RequestError

_LOOPBACK = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str | None, public_paths: frozenset[str]):
        self._app, self._public_paths = app, public_paths
        self._token = None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._check(scope) if scope["type"] == "http" else None
        await (error.response() if error else self._app)(scope, receive, send)

    def _check(self, scope: Scope) -> RequestError | None:
        headers = dict(scope["headers"])
        if self._token is not None:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            known = scheme.lower() == b"bearer" and hmac.compare_digest(token, self._token)
            if known or scope["path"] in self._public_paths:
                return None
            challenge = {"WWW-Authenticate": "Bearer"}
            return RequestError(
                401, "send the header 'Authorization: Bearer TOKEN'", headers=challenge
            )
        # The Host defeats DNS rebinding, and the Origin defeats cross-site requests.
        host = headers.get(b"host", b"")
        if not _LOOPBACK.fullmatch(host):
            return RequestError(403, "without a token, the Host must be localhost or 127.0.0.1")
        if headers.get(b"origin") not in (None, b"http://" + host):
            return RequestError(403, "without a token, a page from another origin may not call")
        return None
