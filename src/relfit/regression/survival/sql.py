"""A Cox model's relative risk as one SQL expression."""

import numpy as np

from relfit.formula.sql import Predictor, dialect_named
from relfit.regression.prediction.sql import inestimable, inverse_link_sql
from relfit.regression.survival.result import CoxResult
from relfit.regression.survival.timeline import stratum_labels, stratum_row


def risk_sql(fit: CoxResult, dialect: str, type: str) -> str:
    target, parameters = dialect_named(dialect), fit.parameters
    centres = np.zeros(len(stratum_labels(fit.design))) if fit.centres is None else fit.centres
    if stratum_row(fit.design) is None:
        parameters[0] = -centres[0]
    predictor = Predictor(fit.design, target)
    total = predictor.linear(parameters, by_stratum=-centres)
    guards = [*total.guards, *inestimable(fit, predictor)]
    return inverse_link_sql("identity" if type == "lp" else "log", total, target, guards)
