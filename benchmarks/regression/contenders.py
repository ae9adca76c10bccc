"""One fit, from a Parquet file to coefficients, by relfit or by a peer.

Each function imports what it needs, so that a process holds no other library's memory. It
returns a function that gives the answer to compare, which is called after the clock has stopped.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from benchmarks.common import THREADS

FLIGHT_FACTORS = ["carrier", "origin", "dest", "month", "hour"]

FLIGHTS_FORMULA = "late ~ carrier + origin + dest + factor(month) + factor(hour) + distance"


def relfit_glm(path, **options):
    import relfit

    formula = "y ~ ."
    if path.stem.startswith("flights"):
        formula = FLIGHTS_FORMULA
        warnings.filterwarnings("ignore", "separation")  # One destination has a single flight.
    model = relfit.glm(formula, path, family="binomial", **options)
    assert model.converged
    return lambda: model.deviance


def _frame(path):
    """Predictors with pandas categoricals, straight from Parquet's dictionaries, and y."""
    from pyarrow import parquet

    if path.stem == "flights":
        columns = [*FLIGHT_FACTORS, "distance", "late"]
        frame = parquet.read_table(path, columns=columns, read_dictionary=columns[:3]).to_pandas()
        frame = frame.astype({"month": "category", "hour": "category"})
        frame["distance"] = (frame["distance"] - 1000) / 1000
        return frame, frame.pop("late").to_numpy(float)
    factors = [name for name in parquet.read_schema(path).names if name.startswith("f")]
    table = parquet.read_table(path, read_dictionary=factors)
    frame = table.to_pandas(self_destruct=True, split_blocks=True)
    return frame, frame.pop("y").to_numpy(float)


def _deviance(y, chance):
    return -2 * np.log(np.abs(1 - y - chance)).sum()


def sklearn_glm(path, solver, tol):
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    frame, y = _frame(path)
    # The rows of a sparse matrix are written directly: far quicker than OneHotEncoder and hstack.
    values, columns = np.empty(frame.shape), np.empty(frame.shape, np.int32)
    width = 0
    for j, (_, column) in enumerate(frame.items()):
        if column.dtype == "category":
            codes = column.cat.codes.to_numpy().astype(np.int32)
            values[:, j], columns[:, j] = codes > 0, width + np.maximum(codes - 1, 0)
            width += len(column.cat.categories) - 1
        else:
            values[:, j], columns[:, j] = column, width
            width += 1
    starts = np.arange(0, values.size + 1, frame.shape[1], dtype=np.int32)
    x = sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(y), width))
    del frame, column
    model = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=5000).fit(x, y)
    return lambda: _deviance(y, model.predict_proba(x)[:, 1])


def glum_glm(path, solver, tol):
    from glum import GeneralizedLinearRegressor

    frame, y = _frame(path)
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=0, drop_first=True, solver=solver, gradient_tol=tol, max_iter=5000
    ).fit(frame, y)
    return lambda: _deviance(y, model.predict(frame))


def columns(path):
    """The response, the factors and the numbers."""
    from pyarrow import parquet

    if path.stem == "flights":
        return "late", FLIGHT_FACTORS, ["distance"]
    names = parquet.read_schema(path).names
    return "y", [x for x in names if x.startswith("f")], [x for x in names if x.startswith("x")]


def pyfixest_glm(path):
    """The factors are absorbed, which is its quickest way. They then get no standard errors."""
    import pyfixest

    warnings.simplefilter("ignore")  # Of the separated flight, which it drops.
    (frame, y), (_, factors, numbers) = _frame(path), columns(path)
    formula = f"y ~ {' + '.join(numbers)} | {' + '.join(factors)}"
    options = {"vcov": "iid", "copy_data": False, "store_data": False}
    fit = pyfixest.feglm(formula, frame.assign(y=y), "logit", **options)
    return lambda: float(np.sum(fit.deviance))


def relfit_interaction(path):
    import relfit

    warnings.filterwarnings("ignore", "separation")
    model = relfit.glm("y ~ f0 * f1 + x0", path, family="binomial")
    table = model.tidy()
    assert model.converged
    assert np.isfinite(table["std_error"]).all()
    row = table["term"].to_pylist().index("x0")
    return lambda: [table[name][row].as_py() for name in ("estimate", "std_error")]


def pyfixest_interaction(path):
    """The cells are absorbed, so only the slope gets an estimate and an error."""
    import pyfixest

    warnings.simplefilter("ignore")
    frame, y = _frame(path)
    cell = (
        frame["f0"].cat.codes.astype(int) * len(frame["f1"].cat.categories) + frame["f1"].cat.codes
    )
    options = {"vcov": "iid", "ssc": pyfixest.ssc(k_adj=False)}
    fit = pyfixest.feglm("y ~ x0 | cell", frame.assign(y=y, cell=cell), "logit", **options)
    return lambda: [fit.coef().iloc[0], fit.se().iloc[0]]


def relfit_path(path, **options):
    import relfit

    fit = relfit.glmnet("y ~ . - fold", path, **options)
    if options["folds"]:
        return lambda: fit.tidy()["cv_deviance"].to_pylist()
    return lambda: [list(fit.model(lambda_).coef.values())[1:] for lambda_ in fit.lambdas]


def sklearn_path(path, lambdas, tol):
    from pyarrow import parquet
    from sklearn.linear_model import lasso_path

    table = parquet.read_table(path)
    y, columns = table["y"].to_numpy(), table.drop_columns(["y", "fold"]).columns
    x = np.empty((len(y), len(columns)), order="F")
    for j, column in enumerate(columns):
        np.concatenate(column.chunks, out=x[:, j])
    del table, columns
    x -= x.mean(axis=0)
    scales = np.sqrt(np.einsum("ij,ij->j", x, x) / len(y))
    x /= scales
    options = {"precompute": True, "copy_X": False, "tol": tol, "max_iter": 100_000}
    _, betas, _ = lasso_path(x, y - y.mean(), alphas=np.array(lambdas), **options)
    return lambda: (betas.T / scales).tolist()


def _decoded(path):
    from pyarrow import parquet

    names = parquet.read_schema(path).names
    columns = [*FLIGHT_FACTORS, "distance", "late"] if path.stem == "flights" else names
    text = [name for name in columns if name in ("f0", "f1", *FLIGHT_FACTORS[:3])]
    return parquet.read_table(path, columns=columns, read_dictionary=text)


def _on_all_threads(function, items):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))


def decoding_and_passes(path, passes):
    """No fit: what any fit must do. Decode the columns, and read their bytes once for each pass."""
    chunks = [chunk for column in _decoded(path).columns for chunk in column.chunks]
    arrays = [np.frombuffer(chunk.buffers()[1], np.uint8) for chunk in chunks]
    _on_all_threads(np.max, arrays * passes)
    return tuple


@cache
def _matrix(shape):
    return np.ones(shape)


def decoding_and_gram(path):
    """No fit. Decode the columns, and multiply a matrix of that size, made before, by itself."""
    x = _matrix(_decoded(path).shape)
    x.T @ x
    return tuple


def as_csv(path):
    from pyarrow import csv, parquet

    csv.write_csv(parquet.read_table(path), path.with_suffix(".csv"))
    return path.with_suffix(".csv")


def as_doubles(path):
    """For R: a file of the columns one after another, and their number."""
    from pyarrow import parquet

    columns = np.array(parquet.read_table(path).columns, float)
    columns.tofile(path.with_suffix(".doubles"))
    return path.with_suffix(".doubles"), len(columns)
