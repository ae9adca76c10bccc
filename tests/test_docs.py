"""The manual's examples run and its lists are complete. `make docs` checks its links."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest
import yaml
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    if any("torch-cpu" in example for example in examples(page)):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    names = {}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
    pyplot.close("all")


def test_the_readme_groups_the_pages_as_the_site_does():
    # BaseLoader leaves MkDocs's own tags alone.
    navigation = yaml.load((ROOT / "mkdocs.yml").read_text(), yaml.BaseLoader)["nav"]
    site = {group: pages for entry in navigation for group, pages in entry.items()}
    table = re.findall(r"^\| \*\*(\w+).*\n((?:\| \[.*\n)+)", (ROOT / "README.md").read_text(), re.M)
    readme = {group: re.findall(r"\((docs/[\w-]+\.md)\)", rows) for group, rows in table}
    groups = "Tutorials", "Guides", "Concepts", "Reference"
    assert readme == {group: site[group] for group in groups}


def test_the_source_files_that_the_manual_names_exist():
    folders = "src", "tests", "benchmarks", "examples", "docs"
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = {name for page in PAGES for name in re.findall(r"`([\w/]+\.py)`", page.read_text())}
    assert named
    assert [name for name in named if not any(x.endswith(f"/{name}") for x in files)] == []


def test_every_benchmark_has_filled_its_table():
    names = re.findall(r'^    "(.+)": "', (ROOT / "benchmarks/__main__.py").read_text(), re.M)
    filled = re.findall(r"<!-- (.+) -->\n\n\|", "".join(page.read_text() for page in PAGES))
    assert names
    assert set(filled) == set(names)


def test_the_demo_gives_rs_deviance(capsys):
    runpy.run_path(str(ROOT / "examples" / "flights.py"), run_name="__main__")
    assert "Residual deviance: 334610  on 327312" in capsys.readouterr().out
