import re

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import relfit

matplotlib.use("Agg")


def test_lm_prints_rs_summary(policies):
    # The lines are those of R's summary(lm(...)) on the same file.
    assert relfit.lm("score ~ x + gap + cover", policies).summary().splitlines()[3:] == LM_SUMMARY


LM_SUMMARY = """\
Coefficients:
            Estimate Std. Error t value Pr(>|t|)
(Intercept) 10.66389    0.10173 104.827   <2e-16 ***
x            0.90407    0.06656  13.582   <2e-16 ***
gap          0.03516    0.07188   0.489    0.625
coverfull    0.16476    0.13914   1.184    0.237
---
Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1

Residual standard error: 1.316 on 365 degrees of freedom
  (31 observations deleted due to missingness)
Multiple R-squared:  0.336,\tAdjusted R-squared:  0.3305
F-statistic: 61.56 on 3 and 365 DF,  p-value: < 2.2e-16
""".splitlines()


@pytest.fixture
def awkward(policies):
    names = {"east": "it's; --", "north": '<b>"N"</b>', "south": r"$\x$ 5%", "west": "_é"}
    policies['the "area"; x'] = policies.region.map(names)
    return policies


def test_plots_show_the_fit_and_keep_text_as_text(awkward):
    formula = 'score ~ x + `the "area"; x`'
    model, path = relfit.lm(formula, awkward), relfit.glmnet(formula, awkward)
    figures = [model.plot(), model.plot('the "area"; x'), model.plot("age"), path.plot()]
    figures.append(path.model(path.lambda_min).plot())
    area = 'the "area"; x'
    rates = relfit.glm(f"claims ~ `{area}` * ns(age, 2) + x", awkward, family="poisson")
    figures += rates.plot_relativities(), rates.lift().plot(), rates.plot(["gap", area], bins=3)
    figures.append(rates.plot([area, "gap"], bins=3))
    for figure in figures:
        figure.canvas.draw()
    assert_allclose(figures[0].axes[0].lines[1].get_xdata(), list(model.coef.values())[1:])
    assert_allclose(
        figures[2].axes[0].lines[0].get_ydata(), model.actual_vs_expected("age")["actual"]
    )
    assert_allclose(figures[3].axes[1].lines[0].get_ydata(), path.tidy()["cv_deviance"])
    pyplot.close("all")


def test_a_notebook_table_keeps_text_as_text(awkward):
    html = relfit.lm('score ~ `the "area"; x`', awkward)._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert len(re.findall("<tr>", html)) == 5


def test_compare_lines_up_models_of_any_kind(policies):
    line = relfit.lm("score ~ x", policies)
    models = {"line": line, "panel": line.update("~ . + z | agent").robust(cluster_by="agent")}
    models["cox"] = relfit.coxph("Surv(value, lapsed) ~ x", policies)
    models["ridge"] = relfit.glm("score ~ x", policies, lambda_=1)
    lines = relfit.compare(models, digits=5).to_markdown().splitlines()[2:-2]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    for i, model in enumerate(models.values(), 1):
        expected = next(row for row in model.tidy().to_pylist() if row["term"] == "x")
        found = [float(rows[line][i].strip("()\\*") or "nan") for line in (2, 3)]
        assert_allclose(found, [expected["estimate"], expected["std_error"]], rtol=1e-4)
    facts = {label: cells for label, *cells in rows}
    assert facts["Absorbed"] == ["", "agent", "", ""]
    assert facts["Observations"] == ["400"] * 4
    assert "Intercept" not in repr(relfit.compare([line], terms=["x"]))
    with pytest.raises(relfit.FitError, match="a dict or a list"):
        relfit.compare(line)


def test_compare_keeps_text_as_text(awkward):
    table = relfit.compare({"[a] & b|c\n": relfit.lm('score ~ `the "area"; x`', awkward)})
    assert "<b>" not in table.to_html()
    assert "&lt;b&gt;" in table._repr_html_()
    assert {len(re.findall(r"(?<!\\)\|", x)) for x in table.to_markdown().splitlines()[:-2]} == {3}
    latex = table.to_latex()
    assert r"\$\textbackslash{}x\$ 5\%" in latex
    assert r"{[}a{]} \& b\textbar{}c\textbackslash{}n" in latex


def test_compare_takes_a_term_for_its_coefficients_in_every_class():
    random = np.random.default_rng(0)
    data = {"y": random.integers(3, size=90), "g": list("abc") * 30, "x": random.random(90)}
    models = [relfit.multinom("y ~ g + x", data), relfit.polr("y ~ g + x", data)]
    rows = relfit.compare(models, terms=["g"]).to_markdown().splitlines()
    labels = [row.split("|")[1].strip() for row in rows[2:14:2]]
    assert labels == ["1:gb", "1:gc", "2:gb", "2:gc", "gb", "gc"]
