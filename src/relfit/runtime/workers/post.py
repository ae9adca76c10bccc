"""Arrays from one worker straight to another.

Ray's object store would hold them outside the memory limit, and for as long as a frozen worker
does not collect them. A connection opens with the team's secret, and carries no pickle.
"""

import hmac
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from relfit.runtime.block_store import Array, bytes_of

Address = tuple[str, int]
Deliver = Callable[[int, int, Array], None]

_HEADER = struct.Struct("<qqcB2q")  # step, key, dtype, rank, shape
_GLANCE_SECONDS = 0.2
_GREETING_SECONDS = 30


class Post:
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
        """Raises `OSError` if the peer is gone, and waits for it while `check` does not raise."""
        shape = (*array.shape, 0, 0)[:2]
        header = _HEADER.pack(step, key, array.dtype.char.encode(), array.ndim, *shape)
        # Taken out meanwhile, so that a connection with half a message is never used again.
        wire = self._outgoing.pop(to, None) or self._connect(to)
        try:
            for rest in memoryview(header), bytes_of(array):
                while rest:
                    check()
                    with suppress(TimeoutError):
                        rest = rest[wire.send(rest) :]
        except BaseException:
            wire.close()
            raise
        self._outgoing[to] = wire

    def close(self) -> None:
        for wire in self._listener, *self._outgoing.values():
            with suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)
            wire.close()

    def _connect(self, to: Address) -> socket.socket:
        wire = socket.create_connection(to, _GREETING_SECONDS)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wire.sendall(self._secret)
        wire.settimeout(_GLANCE_SECONDS)
        return wire

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                wire, _ = self._listener.accept()
                threading.Thread(target=self._receive, args=[wire], daemon=True).start()

    def _receive(self, wire: socket.socket) -> None:
        with wire, wire.makefile("rb") as stream, suppress(OSError):
            wire.settimeout(_GREETING_SECONDS)
            if not hmac.compare_digest(stream.read(len(self._secret)), self._secret):
                return
            wire.settimeout(None)
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                step, key, dtype, rank, *shape = _HEADER.unpack(header)
                array = np.empty(shape[:rank], dtype.decode())
                if stream.readinto(bytes_of(array)) == array.nbytes:
                    self._deliver(step, key, array)
                del array
