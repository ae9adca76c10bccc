"""Sends arrays from one worker straight to another, over TCP.

Ray's object store would hold them outside the memory limit, and for as long as a frozen worker
does not collect them. A connection opens with the group's secret, and carries no pickle.
"""

import hmac
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from relfit.runtime.spill import Array, bytes_of

Address = tuple[str, int]
Deliver = Callable[[int, int, Array], None]

_HEADER = struct.Struct("<qqcB2q")  # step, key, dtype, ndim, shape
_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 30


class PeerChannel:
    """Listens on `host`, and hands each array that comes to `deliver`, with its step and key."""

    def __init__(self, host: str, secret: bytes, deliver: Deliver):
        self._secret, self._deliver = secret, deliver
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family)
        self.address: Address = self._listener.getsockname()[:2]
        self._outgoing: dict[Address, socket.socket] = {}
        threading.Thread(target=self._accept, daemon=True).start()

    def send(
        self, to: Address, step: int, key: int, array: Array, check: Callable[[], None]
    ) -> None:
        """Raises `OSError` if the peer is gone. Waits for a slow peer until `check` raises."""
        shape = (*array.shape, 0, 0)[:2]
        header = _HEADER.pack(step, key, array.dtype.char.encode(), array.ndim, *shape)
        # Taken out meanwhile, so that a connection with half a message is never used again.
        connection = self._outgoing.pop(to, None) or self._connect(to)
        try:
            for rest in memoryview(header), bytes_of(array):
                while rest:
                    check()
                    with suppress(TimeoutError):
                        rest = rest[connection.send(rest) :]
        except BaseException:
            connection.close()
            raise
        self._outgoing[to] = connection

    def close(self) -> None:
        for connection in self._listener, *self._outgoing.values():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _connect(self, to: Address) -> socket.socket:
        connection = socket.create_connection(to, _CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(self._secret)
        connection.settimeout(_POLL_SECONDS)
        return connection

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._receive, args=[connection], daemon=True).start()

    def _receive(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream, suppress(OSError):
            connection.settimeout(_CONNECT_SECONDS)
            if not hmac.compare_digest(stream.read(len(self._secret)), self._secret):
                return
            connection.settimeout(None)
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                step, key, dtype, ndim, *shape = _HEADER.unpack(header)
                array = np.empty(shape[:ndim], dtype.decode())
                if stream.readinto(bytes_of(array)) == array.nbytes:
                    self._deliver(step, key, array)
                del array
