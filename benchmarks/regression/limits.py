"""Peak memory beside `memory_limit`: each kind of model, and each source that streams."""

import gzip
import shutil
from contextlib import contextmanager

from pyarrow import csv, parquet

import relfit
from benchmarks import data
from benchmarks.common import FOLDER, in_new_process, peak, timed
from benchmarks.regression.classes import choices
from benchmarks.regression.effects import FORMULA
from benchmarks.regression.survival import lifetimes

MAX_EXCESS_MB = 400
LOGISTIC = {"formula": "y ~ .", "family": "binomial"}


def _write_csv(rows, path):
    csv.write_csv(rows, path)


def _write_gzip(rows, path):
    with gzip.open(path, "wb", 1) as file:
        csv.write_csv(rows, file)


def _write_jsonl(rows, path):
    import polars

    polars.from_arrow(rows).write_ndjson(path)


def _write_delta(rows, path):
    import deltalake

    deltalake.write_deltalake(path, rows)


def _write_iceberg(rows, path):
    from pyiceberg.catalog.memory import InMemoryCatalog

    catalog = InMemoryCatalog("benchmarks", warehouse=path.parent.as_uri())
    catalog.create_namespace("limits")
    catalog.create_table("limits.rows", rows.schema, location=path.as_uri()).append(rows)


FORMATS = {
    "CSV": ("1M.csv", _write_csv),
    "CSV, gzip": ("1M.csv.gz", _write_gzip),
    "JSON Lines": ("1M.jsonl", _write_jsonl),
    "Delta Lake": ("1M-delta", _write_delta),
    "Iceberg": ("1M-iceberg", _write_iceberg),
}


def _convert(write, path):
    write(parquet.read_table(data.table("1M")), path)


def _stored(name, write):
    path, done = FOLDER / name, FOLDER / f"{name}.done"
    if not done.exists():
        shutil.rmtree(path, ignore_errors=True)
        in_new_process(_convert, write, path)
        done.touch()
    return path


@contextmanager
def _postgres():
    from tests import servers

    *numbers, f0, f1, y = parquet.read_schema(data.table("1M")).names
    columns = [*(f"{x} float8" for x in numbers), f"{f0} text", f"{f1} text", f"{y} int2"]
    with servers.postgres() as url:
        copy = f"\\copy rows FROM '{_stored(*FORMATS['CSV'])}' CSV HEADER"
        servers.psql(url, f"CREATE UNLOGGED TABLE rows ({', '.join(columns)});\n{copy}")
        yield url


def _clustered(**options):
    relfit.glm(**options).robust("HC1", cluster_by="firm")


def _predicted(**options):
    relfit.glm(**options).predict(options["data"])


def _from_duckdb(data, **options):
    import duckdb

    relfit.glm(data=duckdb.read_parquet(str(data)), **options)


def _from_postgres(data, **options):
    relfit.glm(data=relfit.read(data, query="TABLE rows"), **options)


def _fit(function, source, limit, **options):
    function = getattr(relfit, function) if isinstance(function, str) else function
    return timed(function, data=source, memory_limit=limit, **options)[0], peak()


def _row(job, table, function, source, megabytes, **options):
    seconds, memory = in_new_process(_fit, function, source, f"{megabytes}MB", **options)
    excess = f"{memory - megabytes:,.0f}"
    excess = excess if memory - megabytes <= MAX_EXCESS_MB else f"**{excess}**"
    return job, table, f"{megabytes:,}", f"{seconds:.1f}", f"{memory:,.0f}", excess


def jobs():
    """(job, table, function, path, limit in MB, options)."""
    long, wide, levels = map(data.table, ("5M", "lasso", "100000-levels"))
    classes = data.table("classes-1000000", choices, 1_000_000)
    times = data.table("lifetimes-1000000-0", lifetimes, 1_000_000, 0)
    path, any_y = {"formula": "y ~ . - fold", "folds": None}, {"formula": "y ~ ."}
    net = LOGISTIC | {"lambda_": 5e-4, "alpha": 0.5}
    yield "`glm` and `predict`", "5M × 22", _predicted, long, 200, LOGISTIC
    yield "`lm`", "5M × 22", "lm", long, 200, any_y
    yield "`glmnet`", "200,000 × 200, one row group", "glmnet", wide, 100, path
    yield "`glmnet`, 10 folds", "the same", "glmnet", wide, 100, path | {"folds": "fold"}
    yield "`glmnet`", "40,000 × 1,000, one row group", "glmnet", data.table("wide"), 100, path
    yield "`multinom`", "1M × 20", "multinom", classes, 100, any_y
    yield "`polr`", "1M × 20", "polr", classes, 100, any_y
    yield "`coxph`", "1M × 20", "coxph", times, 100, {"formula": "Surv(time, status) ~ ."}
    counts, poisson = data.table("panel-counts"), {"formula": FORMULA, "family": "poisson"}
    yield "`glm`, absorbed and clustered", "1M × 5, 51,000 levels", _clustered, counts, 100, poisson
    crossed = LOGISTIC | {"formula": "y ~ f0 * f1 + x0"}
    yield "`glm`, an interaction", "3M, 300 × 300", "glm", data.table("interaction"), 100, crossed
    for solver, limit in ("dense", 1000), ("the factor eliminated", 200):
        fewer = data.table("4800-levels")
        yield f"`glm`, {solver}", "2M × 5, 4,800 levels", "glm", fewer, limit, LOGISTIC
    many = "2M × 5, 100,000 levels"
    yield "`glm`, the factor eliminated", many, "glm", levels, 200, LOGISTIC
    yield "`glm`, L-BFGS", many, "glm", levels, 200, LOGISTIC | {"solver": "lbfgs"}
    yield "`glm`, OWL-QN", many, "glm", levels, 200, net
    yield "`glm`", "5M × 22, a DuckDB query", _from_duckdb, long, 200, LOGISTIC
    for label, stored in FORMATS.items():
        yield "`glm`", f"1M × 22, {label}", "glm", _stored(*stored), 100, LOGISTIC


def under_limits():
    yield "job", "table", "limit, MB", "seconds", "peak MB", "over the limit"
    for *job, options in jobs():
        yield _row(*job, **options)
    with _postgres() as url:
        yield _row("`glm`", "1M × 22, PostgreSQL", _from_postgres, url, 100, **LOGISTIC)
