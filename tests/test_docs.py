"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    names = {}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
    pyplot.close("all")


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]*)?\)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_benchmark_has_filled_its_table():
    names = re.findall(r'^    "(.+)": "', (ROOT / "benchmarks/__main__.py").read_text(), re.M)
    filled = re.findall(r"<!-- (.+) -->\n\n\|", "".join(page.read_text() for page in PAGES))
    assert names
    assert set(filled) == set(names)


def test_the_demo_gives_rs_deviance(capsys):
    runpy.run_path(str(ROOT / "examples" / "flights.py"), run_name="__main__")
    assert "Residual deviance: 334610  on 327312" in capsys.readouterr().out
