"""The commands that fit regressions, and `relfit predict`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import relfit
from relfit.cli import options
from relfit.cli.options import AsJson, FitWorkerFlags, PathLambda, ReadFlags, check_output
from relfit.cli.terminal import show
from relfit.errors import FormulaError

if TYPE_CHECKING:
    from relfit.regression import LambdaPath, Regression

Formula = Annotated[str, Argument(metavar="FORMULA", help="An R formula, such as 'y ~ a * b'.")]
Data = Annotated[str, Argument(metavar="DATA", help="A file, a glob in quotes, or an address.")]
Alpha = Annotated[float, Option(help="From 0 for ridge to 1 for lasso.")]
Save = Annotated[Path | None, Option(metavar="MODEL", help="Write the model to this file.")]


@dataclass(frozen=True)
class SpecFlags:
    subset: Annotated[str | None, Option(help="The rows to fit, such as 'paid > 0'.")] = None
    weights: Annotated[str | None, Option(help="A column, or an R expression.")] = None
    contrasts: Annotated[
        list[str] | None, Option(metavar="FACTOR=NAME", help="As in dose=poly. Repeatable.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        if bad := [pair for pair in self.contrasts or () if "=" not in pair]:
            raise FormulaError(f"--contrasts takes FACTOR=NAME, as in dose=poly, not {bad[0]!r}")
        return vars(self) | {"contrasts": dict(x.rsplit("=", 1) for x in self.contrasts or ())}


@dataclass(frozen=True)
class FitFlags:
    family: Annotated[str, Option(help="R's name, such as poisson or tweedie.")] = "gaussian"
    link: Annotated[str | None, Option(help="By default, the family's own.")] = None
    variance: Annotated[str | None, Option(help="The quasi family's, such as mu^2.")] = None
    power: Annotated[float | None, Option(help="The Tweedie family's variance power.")] = None
    theta: Annotated[float | None, Option(help="The negative binomial's theta.")] = None
    standardize: Annotated[bool, Option(help="Penalise columns at unit variance.")] = True
    solver: Annotated[str, Option(help="auto, irls, lbfgs or sgd.")] = "auto"
    seed: Annotated[int, Option(help="For folds and for sgd.")] = 0


@options.with_flag_groups
def glm(
    formula: Formula,
    data: Data,
    *,
    spec: SpecFlags,
    fitting: FitFlags,
    lambda_: Annotated[float, Option("--lambda", help="The elastic net's strength.")] = 0.0,
    alpha: Alpha = 0.0,
    steps: Annotated[int | None, Option(help="How many steps sgd takes.")] = None,
    step_size: Annotated[float | None, Option(help="For sgd.")] = None,
    batch_size: Annotated[int | None, Option(help="The rows in a step of sgd.")] = None,
    save: Save = None,
    as_json: AsJson = False,
    reading: ReadFlags,
    running: FitWorkerFlags,
) -> None:
    """Fit a generalised linear model, and print its summary."""
    sgd = {"steps": steps, "step_size": step_size, "batch_size": batch_size}
    own: dict[str, Any] = vars(fitting) | {name: x for name, x in sgd.items() if x is not None}
    fit = partial(relfit.glm, formula, lambda_=lambda_, alpha=alpha, **own)
    _fit_and_show(fit, data, spec, save, as_json, reading, running)


@options.with_flag_groups
def multinom(
    formula: Formula,
    data: Data,
    *,
    spec: SpecFlags,
    save: Save = None,
    as_json: AsJson = False,
    reading: ReadFlags,
    running: FitWorkerFlags,
) -> None:
    """Fit a multinomial logit of unordered classes, and print its summary."""
    _fit_and_show(partial(relfit.multinom, formula), data, spec, save, as_json, reading, running)


@options.with_flag_groups
def polr(
    formula: Formula,
    data: Data,
    *,
    spec: SpecFlags,
    method: Annotated[
        str, Option(help="logistic, probit, loglog, cloglog or cauchit.")
    ] = "logistic",
    save: Save = None,
    as_json: AsJson = False,
    reading: ReadFlags,
    running: FitWorkerFlags,
) -> None:
    """Fit a model of ordered classes, and print its summary."""
    fit = partial(relfit.polr, formula, method=method)
    _fit_and_show(fit, data, spec, save, as_json, reading, running)


@options.with_flag_groups
def coxph(
    formula: Formula,
    data: Data,
    *,
    spec: SpecFlags,
    ties: Annotated[str, Option(help="efron or breslow.")] = "efron",
    cluster_by: Annotated[
        str | None, Option(metavar="COLUMN", help="For robust errors, in these clusters.")
    ] = None,
    robust: Annotated[
        bool | None, Option(help="By default, with clusters or weights that are not whole.")
    ] = None,
    save: Save = None,
    as_json: AsJson = False,
    reading: ReadFlags,
    running: FitWorkerFlags,
) -> None:
    """Fit Cox's proportional hazards, and print its summary."""
    fit = partial(relfit.coxph, formula, ties=ties, cluster_by=cluster_by, robust=robust)
    _fit_and_show(fit, data, spec, save, as_json, reading, running)


def _fit_and_show(
    fit: Callable[..., "Regression[Any]"],
    data: str,
    spec: SpecFlags,
    save: Path | None,
    as_json: bool,
    reading: ReadFlags,
    running: FitWorkerFlags,
) -> None:
    source = reading.open(data)
    check_output(save, data)
    with running.started() as arguments:
        model = fit(source, **arguments, **spec.arguments())
    _save_and_show(model, save, _json(_model_json(model)) if as_json else model.summary())


def _save_and_show(model: Any, save: Path | None, report: str) -> None:
    """Saving comes first, since a reader such as `head` may close the pipe."""
    try:
        if save:
            model.save(save)
    finally:
        show(report)


@options.with_flag_groups
def glmnet(
    formula: Formula,
    data: Data,
    *,
    spec: SpecFlags,
    fitting: FitFlags,
    alpha: Alpha = 1.0,
    folds: Annotated[str, Option(help="How many, or a column's name, or 0 for none.")] = "10",
    lambdas: Annotated[
        list[float] | None, Option("--lambda", help="One lambda of your own path. Repeatable.")
    ] = None,
    save: Save = None,
    as_json: AsJson = False,
    reading: ReadFlags,
    running: FitWorkerFlags,
) -> None:
    """Fit the elastic net along a path, and choose lambda by cross-validation."""
    source = reading.open(data)
    check_output(save, data)
    chosen = int(folds) if folds.isdecimal() else folds
    with running.started() as arguments:
        arguments |= spec.arguments() | vars(fitting) | {"alpha": alpha, "folds": chosen}
        path = relfit.glmnet(formula, source, lambdas=lambdas or 100, **arguments)
    if as_json:
        report = _json(_path_json(path, validated=bool(chosen)))
    elif chosen:
        report = f"{path.summary()}\n\nAt lambda_1se:\n\n{path.model().summary()}"
    else:
        report = path.summary()
    _save_and_show(path, save, report)


@options.with_flag_groups
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that --save wrote.")],
    data: Data,
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV, TSV or Parquet file to write.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this column too. Repeatable.")
    ] = None,
    scale: Annotated[
        str | None, Option("--type", help="One of the model's own, such as link or class.")
    ] = None,
    lambda_: PathLambda = None,
    reading: ReadFlags,
) -> None:
    """Write a prediction for each row, in order, and NA where an input is missing."""
    from relfit.cli.output import write_batches
    from relfit.loading import load_regression
    from relfit.regression.labelled import labelled_predictions

    fitted = load_regression(model, lambda_)
    source = reading.open(data)
    check_output(output, data, model)
    scale = scale or fitted._PREDICTION_TYPES[0]
    write_batches(*labelled_predictions(fitted, source, scale, keep or []), output)


def _model_json(model: "Regression[Any]") -> dict[str, Any]:
    fields = {name: getattr(model, name) for name in ("coef", *model._STATISTICS)}
    return model._description() | fields | {"tidy": model.tidy().to_pylist()}


def _path_json(path: "LambdaPath", validated: bool) -> dict[str, Any]:
    fields = {"lambdas": path.lambdas.tolist(), "tidy": path.tidy().to_pylist()}
    for name in ("lambda_min", "lambda_1se") if validated else ():
        fields[name] = getattr(path, name)
        fields[name.replace("lambda", "coef")] = path.model(getattr(path, name)).coef
    return fields


def _json(value: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    finite = json.loads(json.dumps(value), parse_constant=lambda name: None)
    return json.dumps(finite, indent=2)
