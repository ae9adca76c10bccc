"""S3, against a server on loopback."""

import gzip
import pickle
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import relfit
from relfit import Cluster
from relfit.errors import DataError
from relfit.io.storage.s3 import S3Settings
from tests import servers
from tests.runtime.ray.test_address import folder, server  # noqa: F401

KEY, SECRET = "the-key", "the-secret"


@pytest.fixture
def store(s3_endpoint, aws):
    """A client of the server, which the environment names too."""
    aws.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    aws.setenv("AWS_ACCESS_KEY_ID", KEY)
    aws.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    aws.setenv("AWS_REGION", "us-east-1")
    store = pyarrow.fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=s3_endpoint,
        allow_bucket_creation=True,
    )
    store.create_dir("lake")
    yield store
    store.delete_dir_contents("lake")


@pytest.fixture
def tables(store, s3_endpoint, iceberg_catalog):
    """A Delta Lake and an Iceberg table, each overwritten with x = 1, 2, 6."""
    old, new = pa.table({"x": [100], "k": ["a b"]}), pa.table({"x": [1, 2, 6], "k": ["a b"] * 3})
    options = {"allow_http": "true"}
    for rows in (old, new):
        write_deltalake(
            "s3://lake/delta", rows, mode="overwrite", partition_by="k", storage_options=options
        )
    iceberg_catalog.properties |= {
        "s3.endpoint": s3_endpoint,
        "s3.region": "us-east-1",
        "s3.access-key-id": KEY,
        "s3.secret-access-key": SECRET,
    }
    table = iceberg_catalog.create_table("db.t", old.schema, "s3a://lake/iceberg")
    table.append(old)
    table.overwrite(new)
    return ["s3://lake/delta", "s3://lake/iceberg/"]


def test_objects_folders_and_globs(store, values):
    for i, key in enumerate(["0.parquet", "1.parquet", "deep/2.parquet", "_temporary/3.parquet"]):
        pq.write_table(pa.table({"x": [i]}), f"lake/rows/{key}", filesystem=store)
    for key, pack in (("t.csv", bytes), ("t.csv.gz", gzip.compress)):
        with store.open_output_stream(f"lake/{key}", compression=None) as sink:
            sink.write(pack(b"x;y\n1,5;a\n2;b\n"))
        assert values(f"s3://lake/{key}") == {"x": [1.5, 2.0], "y": ["a", "b"]}
    assert values("s3://lake/rows/*.parquet") == values("s3://lake/r?ws/[01].*") == {"x": [0, 1]}
    assert values("s3://lake/rows/") == values("s3://lake/**/*.parquet") == {"x": [0, 1, 2]}
    pq.write_table(pa.table({"x": [1]}), "lake/hive/dose=0.5/000000_0", filesystem=store)
    assert values("s3://lake/hive") == values("s3://lake/hive/*") == {"x": [1], "dose": [0.5]}
    opened = relfit.read("s3://lake/t.csv")
    with store.open_output_stream("lake/t.csv") as sink:
        sink.write(b"x;y\n100,5;a\n200;b\n")
    with pytest.raises(DataError, match="has changed"):
        list(opened.batches())
    for address in ("s3://lake/none.csv", "s3://pond/t.csv", "s3://l*/t.csv", "s3://lake/z*"):
        with pytest.raises(DataError, match=address.replace("*", r"\*")):
            relfit.read(address)


def test_delta_lake_and_iceberg(tables, s3_endpoint, aws, write, values):
    # From a profile, which neither library would read for itself.
    for name in ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        aws.delenv(f"AWS_{name}")
    keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    write(f"[default]\nendpoint_url = {s3_endpoint}\n{keys}\n", "config")
    for table in tables:
        assert values(table) == {"x": [1, 2, 6], "k": ["a b"] * 3}
    for way in ("delta/k=a%20b", "delta/*/*.parquet", "iceberg/data", "iceberg/data/*", ""):
        with pytest.raises(DataError, match="own folder"):
            relfit.read(f"s3://lake/{way}")


def test_workers_on_a_running_ray_use_the_driver_s_settings(tables, folder, aws):  # noqa: F811
    aws.setenv("PYTHONPATH", str(Path(relfit.__file__).parents[1]))
    port = servers.free_port()
    options = f"--head --block --port={port} --node-ip-address=127.0.0.1 --include-dashboard=false"
    resources = '--num-cpus=2 --num-gpus=0 --resources={"TPU":0} --disable-usage-stats'
    sources = [relfit.read(table) for table in tables]
    # Whatever starts from here on has settings that lead nowhere.
    aws.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.free_port()}")
    aws.delenv("AWS_ACCESS_KEY_ID")
    with server("-m", "ray.scripts.scripts", "start", *f"{options} {resources}".split()) as head:
        assert any("--block" in line for line in head.stdout)
        with Cluster(address=f"127.0.0.1:{port}", workers=2) as cluster:
            for source in sources:
                model = relfit.lm("x ~ 1", source, cluster=cluster)
                assert model.coef["(Intercept)"] == pytest.approx(3)


def test_keys_are_not_shown_or_saved(store, tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), "lake/t.parquet", filesystem=store)
    source = relfit.read("s3://lake/t.parquet")
    model = relfit.lm("x ~ 1", source)
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        saved = [archive.read(name) for name in archive.namelist()]
    shown = repr([source, source._parts(["x"], 1), saved, pickle.dumps(model)])
    assert "lake/t.parquet" in shown
    assert KEY not in shown
    assert SECRET not in shown
    assert S3Settings.from_environment().redacted(f"<Id>{KEY}</Id> {SECRET}") == "<Id>***</Id> ***"


def test_settings_leave_the_clients_nothing_to_look_up(aws, write):
    aws.delenv("AWS_EC2_METADATA_DISABLED")
    write("[default]\ncredential_process = false\n", "config")
    settings = S3Settings.from_environment()
    assert settings == S3Settings("https://s3.amazonaws.com", "us-east-1", anonymous=True)
    assert settings.for_arrow()["anonymous"]
    assert settings.for_deltalake() == {
        "aws_endpoint": "https://s3.amazonaws.com",
        "aws_region": "us-east-1",
        "aws_skip_signature": "true",
        "allow_http": "false",
    }
    aws.setenv("AWS_S3_LOCKING_PROVIDER", "dynamodb")
    with pytest.raises(DataError, match="AWS_EC2_METADATA_DISABLED=true"):
        settings.for_deltalake()
    aws.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert not S3Settings.from_environment().anonymous
    aws.setenv("AWS_PROFILE", "work")
    with pytest.raises(DataError, match=r"profile \(work\) could not be found"):
        S3Settings.from_environment()
    write("[profile work]\nregion = eu-west-1\n", "config")
    write("[work]\naws_access_key_id = key\naws_secret_access_key = 100%\n", "credentials")
    endpoint = "https://s3.eu-west-1.amazonaws.com"
    assert S3Settings.from_environment() == S3Settings(endpoint, "eu-west-1", "key", "100%")
    aws.setenv("AWS_ACCESS_KEY_ID", "other")
    aws.setenv("AWS_SECRET_ACCESS_KEY", "word")
    aws.setenv("AWS_SESSION_TOKEN", "token")
    aws.setenv("AWS_REGION", "local")
    aws.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    aws.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2")
    expected = S3Settings("http://127.0.0.1:2", "local", "other", "word", "token")
    assert S3Settings.from_environment() == expected


def test_a_damaged_profile_is_not_quoted(aws, write):
    write(f"aws_secret_access_key {SECRET}\n", "credentials")
    with pytest.raises(DataError, match="AWS settings") as caught:
        S3Settings.from_environment()
    assert SECRET not in str(caught.value)
