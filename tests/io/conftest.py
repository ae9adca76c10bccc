import os
import pickle
import socket
import subprocess
import sys
import time

import pytest

import relfit
from relfit.io.text import stream
from tests import servers


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes under a name, and gives the path."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def values():
    """Reads data into a dict of lists, checking the reader's contract on the way."""

    def collect(data, only=None, **options):
        source = relfit.read(data, **options)
        names = source.names if only is None else only
        schema = source.schema(names)

        def gathered(batches):
            batches = list(batches)
            assert all(b.schema.equals(schema) and 0 < b.num_rows <= 65_536 for b in batches)
            return {name: [v for b in batches for v in b[name].to_pylist()] for name in names}

        whole = gathered(source.batches(names))
        parts = pickle.loads(pickle.dumps(source._parts(names, 3)))
        assert repr(gathered(b for part in parts for b in part.batches())) == repr(whole)
        if names:
            rows = len(whole[names[0]])
            assert len(parts) == max(1, min(3, rows))
            assert sum(batch.num_rows for batch in source.batches([])) == source.size_hint == rows
        return whole

    return collect


@pytest.fixture(scope="session")
def rows(values):
    """Reads a table whose rows have no order into a list of tuples, sorted by the first column."""

    def collect(data, only=None, **options):
        table = zip(*values(data, only, **options).values(), strict=True)
        return sorted(table, key=lambda row: (row[0] is None, row[0]))

    return collect


@pytest.fixture
def tiny_chunks(monkeypatch):
    """Makes a small file cross many chunk boundaries."""
    monkeypatch.setattr(stream, "FIRST_BYTES", 16)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 64)


@pytest.fixture(scope="session")
def database():
    pytest.importorskip("connectorx")
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def s3_endpoint():
    pytest.importorskip("moto.server", reason="moto's S3 server is not installed")
    port = servers.free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, "moto did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """An environment with none of this machine's AWS settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return monkeypatch


@pytest.fixture
def iceberg_catalog(tmp_path_factory):
    """A catalog with the empty namespace db."""
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("test", uri=f"sqlite:///{tmp_path_factory.mktemp('catalog')}/db") as catalog:
        catalog.create_namespace("db")
        yield catalog
