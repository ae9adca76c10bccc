"""Who may call. With a token, whoever has it. Without one, programs on this machine."""

import hmac
import re

from starlette.types import ASGIApp, Receive, Scope, Send

from relfit.serve.messages import Refusal

_LOOPBACK = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, open_paths: frozenset[str]):
        self._app, self._open_paths = app, open_paths
        self._token = None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Refusal | None:
        headers = dict(scope["headers"])
        if self._token is not None:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            known = scheme.lower() == b"bearer" and hmac.compare_digest(token, self._token)
            if known or scope["path"] in self._open_paths:
                return None
            challenge = {"WWW-Authenticate": "Bearer"}
            return Refusal(401, "send the header 'Authorization: Bearer TOKEN'", headers=challenge)
        # A browser would let another site's page post here, or reach here under that site's name.
        host = headers.get(b"host", b"")
        if not _LOOPBACK.fullmatch(host):
            return Refusal(403, "without a token, the Host must be localhost or 127.0.0.1")
        if headers.get(b"origin") not in (None, b"http://" + host):
            return Refusal(403, "without a token, a page from another origin may not call")
        return None
