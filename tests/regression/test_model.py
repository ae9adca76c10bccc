import pytest

import relfit


def test_models_that_do_not_compare_are_refused(policies):
    small = relfit.glm("claims ~ x", policies)
    others = {
        "numbers of rows": relfit.glm("claims ~ x + gap", policies),
        "responses": relfit.glm("visits ~ x", policies),
        "families": relfit.glm("claims ~ x + z", policies, family="poisson"),
        "weights": relfit.glm("claims ~ x + z", policies, weights="w"),
    }
    for trait, other in others.items():
        with pytest.raises(relfit.Error, match=f"different {trait}"):
            relfit.anova(small, other)


def test_a_column_is_named_by_text(policies):
    model = relfit.lm("score ~ x", policies)
    for call in model.plot, model.actual_vs_expected, lambda by: model.robust(cluster_by=by):
        with pytest.raises(relfit.Error, match="must be a column's name, not a set"):
            call({"x"})
