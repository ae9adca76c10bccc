"""Likelihood-ratio tests between Cox models."""

from collections.abc import Sequence

import pyarrow as pa

from relfit.regression.inference import likelihood_ratio
from relfit.regression.survival.estimation import maximise
from relfit.regression.survival.result import CoxResult
from relfit.regression.training_data import TrainingData


def cox_anova(
    fits: Sequence[CoxResult], trainings: Sequence[TrainingData | None], test: str | None
) -> pa.Table:
    traits: dict[str, list[object]] = {
        "numbers of events": [fit.nobs for fit in fits],
        "strata": [" + ".join(sorted(x.design.variables.terms.strata)) or None for x in fits],
        "ties": [fit.ties for fit in fits],
    }
    return likelihood_ratio.anova(fits, trainings, test, traits, lambda basis: maximise(basis)[0])
