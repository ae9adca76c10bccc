"""The pages in real browsers, used as an underwriter and a shopkeeper would."""

import signal
from urllib.parse import urlsplit

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

import relfit
from tests.serve.browsers import Tab, behind_tls, chromium, firefox, hosted
from tests.serve.regressions import portfolio
from tests.serve.serving import lists, rows, served

DATA = portfolio(600)
TARIFF = "claims ~ area + fuel + ns(age, 4) + offset(log(exposure))"
TYPED = {"area": "town", "fuel": "petrol", "age": "23", "exposure": "0,5"}
ROW = {"area": ["town"], "fuel": ["petrol"], "age": [23], "exposure": [0.5]}
TOKEN = "a-long-enough-token"
MARKUP = "<img src=x onerror=alert(1)>"
# What is wrong with the page's layout and labels.
FLAWS = """
const all = (selector) => [...document.querySelectorAll(selector)].filter(x => x.checkVisibility());
const isNamed = (x) => x.labels?.length || x.ariaLabel || x.ariaHidden || x.innerText?.trim();
return [
  ...all("html, .scroll").filter(x => x.scrollWidth > x.clientWidth),
  ...all("input, select, button, a, .chart, .strip").filter(x => !isNamed(x)),
  ...all("img, b"),
].map(x => x.outerHTML.slice(0, 200));
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser):
    """On a phone. It must have run no script that failed, and loaded nothing from elsewhere."""
    (own := Tab(browser)).emulate(390)
    yield own
    browser.get("about:blank")
    assert [x for x in browser.get_log("browser") if x["source"] != "network"] == []


@pytest.fixture(scope="module")
def motor():
    model = relfit.glm(TARIFF, DATA, family="poisson")
    with hosted(model) as url:
        yield url, model


def predict(tab, texts):
    tab.type("#case", texts)
    tab.press("#case", "Predict")


def assert_predicted(tab, model, row=ROW, mark="."):
    shown = tab.find("#case output").text
    assert float(shown.replace(mark, ".")) == pytest.approx(model.predict(row)[0], rel=1e-4)
    assert mark in shown


def assert_sound(tab):
    tab.until(lambda: "Working" not in tab.text("main"))
    assert tab.browser.execute_script(FLAWS) == []


def test_a_case_is_scored_as_typed_and_cleared_by_an_edit(tab, motor):
    url, model = motor
    tab.browser.get(url)
    predict(tab, TYPED)
    assert_predicted(tab, model)
    tab.sees("#case", "Read as 0.5.")
    tab.sees("#case", "95% interval")
    tab.sees("#case table", "× 0.5000")
    tab.sees("#effects", "relativity by age")
    assert_sound(tab)
    for label, keys in ("age", "0"), ("area", "city"):
        tab.field("#case", label).send_keys(keys)
        assert tab.all("#case output") == []
        predict(tab, {})
        tab.sees("#case", "extrapolates beyond the fitted rows, in age")


def test_a_problem_is_told_at_its_field_and_beside_the_button(tab, motor):
    tab.browser.get(motor[0])
    for exposure, cause in ("6 months", "not a number"), ("0", "not a finite number"):
        predict(tab, {"area": "town", "age": "3O", "exposure": exposure})
        tab.sees("#case .panel", cause)
        assert "fuel: This needs a value.\nage: '3O' is not a number" in tab.text("#case .panel")
        field = tab.field("#case", "exposure")
        assert field.get_attribute("aria-invalid") == "true"
        assert cause in tab.text(f"#{field.get_attribute('aria-describedby').split()[0]}")
    box, script = tab.find("#case .panel .problem"), "return arguments[0].getBoundingClientRect()"
    assert 0 < tab.browser.execute_script(script, box)["bottom"] <= 800
    assert_sound(tab)


def test_a_german_scores_a_case_by_keyboard(tab, motor):
    url, model = motor
    tab.emulate(1200, "de-DE")
    tab.browser.get(url)
    tab.sees("#case", "0,08 to 1")
    keys = [Keys.TAB * 3, Keys.TAB.join(TYPED.values()), Keys.ENTER]
    ActionChains(tab.browser).send_keys(*keys).perform()
    assert_predicted(tab, model, mark=",")
    predict(tab, {"exposure": "1.250"})
    tab.sees("#case .panel", "could mark decimals or thousands")
    predict(tab, {"exposure": "1,250"})
    assert_predicted(tab, model, ROW | {"exposure": [1.25]}, ",")


def test_a_file_is_scored_and_downloaded(tab, motor, tmp_path):
    behaviour = {"behavior": "allow", "downloadPath": str(tmp_path)}
    tab.browser.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
    text = "who;area;fuel;age;exposure\nMüller;town;petrol;23;0,5\n=1+1;town;petrol;;1\n"
    (tmp_path / "renewals.csv").write_text(text, "cp1252")
    tab.browser.get(motor[0])
    tab.field("#upload", "CSV file").send_keys(str(tmp_path / "renewals.csv"))
    tab.press("#upload", "Score the file")
    tab.sees("#upload .problem", "encoding=")
    tab.press("#upload", "Options, for an ambiguous file")
    tab.type("#upload", {"encoding": "cp1252\n"})
    tab.sees("#upload", "Rows scored: 1 of 2.")
    assert_sound(tab)
    tab.find("#upload a").click()
    tab.until((tmp_path / "renewals-scored.csv").exists)
    [scored] = relfit.read(tmp_path / "renewals-scored.csv").batches()
    assert scored["who"].to_pylist() == ["Müller", "'=1+1"]
    assert scored["prediction"].to_pylist() == [pytest.approx(motor[1].predict(ROW)[0]), None]


def test_the_page_follows_the_server_to_a_refitted_model(tab, motor):
    refitted = relfit.glm(TARIFF + " - fuel", DATA, family="poisson")
    with hosted(motor[1]) as url:
        tab.browser.get(url)
        predict(tab, TYPED)
        tab.sees("#coefficients", "fuelpetrol")
        assert_predicted(tab, motor[1])
    tab.press("#case", "Predict")
    tab.sees("#case .problem", "The server is not answering")
    tab.sees("#notice", "The server is not answering")
    with hosted(refitted, urlsplit(url).port):
        tab.sees("#notice", "its current model")
        tab.sees("#coefficients", "areatown")
        assert ("fuelpetrol" in tab.text("main"), tab.all("#case output")) == (False, [])
        tab.press("#case", "Predict")
        assert_predicted(tab, refitted)


@pytest.mark.filterwarnings("ignore:.*differ only in")
def test_long_lists_large_numbers_and_odd_names(tab):
    draw, zips = np.random.default_rng(0), [f"Z{i:04}" for i in range(2000)] * 2
    data = {"zip": zips, "<b>x</b>": draw.normal(size=4000), "y": draw.normal(1235393, 9, 4000)}
    data |= {"sales region": draw.choice(["a b", "a  b", MARKUP], 4000)}
    model = relfit.lm("y ~ zip + `<b>x</b>` + relevel(`sales region`, 'a b')", data)
    with hosted(model) as url:
        tab.browser.get(url)
        tab.sees("#coefficients", "1 to 25 of 2,003")
        tab.press("#coefficients", "Next")
        tab.sees("#coefficients", "zipZ0025")
        tab.type("#coefficients", {"Search": "REGION"})
        tab.sees("#coefficients", "a  b")
        tab.press("#effects", "Next")
        tab.sees("#effects", "Z0039")
        options = tab.all("#case select option")
        assert len({option.get_attribute("text") for option in options}) == 4
        next(x for x in options if x.text == "a  b").click()
        predict(tab, {"zip": "Z1999", "<b>x</b>": "1"})
        tab.find("#case datalist [value=Z1999]")
        [expected] = model.predict({"zip": ["Z1999"], "<b>x</b>": [1], "sales region": ["a  b"]})
        tab.sees("#case output", f"{expected:,.2f}")
        assert_sound(tab)


@pytest.mark.parametrize(
    ("fit", "options", "texts"),
    [
        (relfit.multinom, {"formula": "grade ~ garage + start"}, ["probability", "3 against 1"]),
        (relfit.polr, {"formula": "grade ~ area * age"}, ["odds ratio", "area = town", "1|2"]),
        (relfit.lm, {"formula": "cost ~ age | area"}, ["Absorbed effects: area (3 levels)"]),
        (
            relfit.glmnet,
            {"formula": "cost ~ noise + area", "lambdas": [3000], "folds": None},
            ["lasso penalty, at lambda 3,000", "It does not use noise"],
        ),
    ],
    ids=["multinom", "polr", "absorbed", "glmnet"],
)
def test_each_kind_of_model(tab, fit, options, texts):
    model = fit(data=DATA, **options)
    with hosted(model.model(3000) if fit is relfit.glmnet else model) as url:
        tab.browser.get(url)
        tab.press("#fit", "Summary in R's layout")
        tab.press("#case", "Fill in the reference case")
        tab.press("#case", "Predict")
        for text in "What each term added", "Call:", *texts:
            tab.sees("main", text)
        assert "noise" not in tab.text("#case")
        assert_sound(tab)


def test_a_token_behind_a_proxy_that_adds_tls(tab, motor, tmp_path):
    with hosted(motor[1], token=TOKEN) as url, behind_tls(urlsplit(url).port, tmp_path) as front:
        tab.browser.get(front)
        tab.type("#login", {"Token": "not-the-tökén\n"})
        tab.sees("#login", "The server refused this token.")
        assert_sound(tab)
        tab.type("#login", {"Token": TOKEN})
        ActionChains(tab.browser).double_click(tab.find("#login button")).perform()
        tab.sees("#coefficients", "fuelpetrol")
        assert len(tab.all("#case input")) == 2
        tab.browser.refresh()
        predict(tab, TYPED)
        assert_predicted(tab, motor[1])
        tab.find("nav a").click()
        assert_example_runs(tab)
        tab.browser.execute_script("sessionStorage.clear()")
        tab.browser.refresh()
        tab.find(".btn.authorize").click()
        tab.find(".auth-container input").send_keys(TOKEN + "\n")
        tab.find(".close-modal").click()
        assert_example_runs(tab)


def assert_example_runs(tab):
    tab.find(".opblock-summary-control").click()
    tab.until(lambda: "diesel" in tab.find("textarea").get_attribute("value"))
    tab.find(".execute").click()
    tab.sees(".live-responses-table .response-col_status", "200")
    tab.sees(".responses-table", "The server has a token, and this is not it.")


def test_firefox(motor):
    url, model = motor
    with firefox() as browser:
        (tab := Tab(browser)).browser.get(url)
        predict(tab, TYPED)
        assert_predicted(tab, model)
        tab.find("#effects .chart")
        assert_sound(tab)
        tab.field("#case", "age").send_keys("0")
        assert tab.all("#case output") == []


def stock(client):
    items = [MARKUP, 2**60 + 1, "tea", "jam"]
    pairs = [*((f"fan {i}", item) for i in range(30) for item in items), ("a&b=c", "tea")]
    client.post("/events", json=[x | {"kind": "view"} for x in rows(pairs)]).raise_for_status()
    client.put("/items", json=[{"item": "jam", "category": "sweet"}]).raise_for_status()


def test_a_recommenders_page(tab, tmp_path):
    with served(tmp_path / "shop", "--new", "--weights", "view=1") as client:
        stock(client)
        tab.browser.get(str(client.base_url))
        tab.sees("#status", "events\n121")
        tab.type("#user", {"User": "a&b=c\n"})
        tab.sees("#user", "History of a&b=c")
        tab.sees("#user table", "view")
        names = [str(item) for item, _ in lists(client, "a&b=c")]
        assert tab.text("#user .link").split("\n") == ["tea", *names]
        tab.press("#user", f"Hide {2**60 + 1}")
        tab.sees("#hidden", str(2**60 + 1))
        assert 2**60 + 1 not in dict(lists(client, "a&b=c"))
        tab.press("#user", MARKUP)
        tab.sees("#item", f"Neighbours of {MARKUP}")
        tab.sees("#item table", "category: sweet")
        assert_sound(tab)
        tab.press("#hidden", f"Unhide {2**60 + 1}")
        tab.sees("#item table", str(2**60 + 1))
        tab.type("#user", {"category": "sweet", "User": "stranger"})
        assert tab.text("#user .panel").strip() == ""
        tab.press("#user", "Recommend")
        tab.sees("#user", "This user is unknown.")
        assert tab.text("#user .link") == "jam"
        tab.type("#user", {"User": "fan 1\n"})
        tab.sees("#user", "The list is empty")

        client.server.send_signal(signal.SIGSTOP)
        try:
            tab.type("#user", {"User": "a&b=c\n"})
            tab.sees("#notice", "The server is not answering")
            assert "fan 1" not in tab.text("#user")
        finally:
            client.server.send_signal(signal.SIGCONT)
        tab.sees("#user", "List for a&b=c")
        tab.until(lambda: not tab.text("#notice"))
    tab.type("#user", {"User": "fan 2\n"})
    tab.sees("#notice", "The server is not answering")
    assert tab.text("#user .panel").strip().startswith("The server is not answering")
    with served(tmp_path / "empty", "--new", "--port", str(client.base_url.port)):
        tab.sees("#status", "events\n0")
        tab.find("#status .chart")
        assert "events a second\n0" in tab.text("#status")
