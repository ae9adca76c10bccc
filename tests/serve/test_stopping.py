"""A server that is asked to stop."""

import socket
from contextlib import ExitStack

from relfit.loading import load_checkpoint
from tests.serve.serving import rows, served

STALLED = [
    b"",
    b"POST /events HTTP/1.1\r\nHost: local",
    b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n[{",
]
UNREAD = b"GET /recommendations?user=0&n=1000 HTTP/1.1\r\nHost: localhost\r\n\r\n"


def test_stalled_requests_do_not_hold_it_up(tmp_path):
    """The clients stay connected, so a server that waited for them would never end."""
    with served(tmp_path / "shop", "--new") as client, ExitStack() as stack:
        client.post("/events", json=rows([(1, f"{item:04000}") for item in range(1000)]))
        for sent in [*STALLED * 100, UNREAD * 3]:
            address = "127.0.0.1", client.base_url.port
            stack.enter_context(socket.create_connection(address)).sendall(sent)
        client.get("/health")
        client.server.terminate()
        client.server.wait(60)
        assert client.server.stderr.read() == ""
    assert load_checkpoint(tmp_path / "shop").stats()["events"] == 1000
