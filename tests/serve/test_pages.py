"""The status page in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tests.serve.serving import lists, rows, served

QUIET = "headless disable-gpu no-first-run disable-background-networking disable-component-update"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    # Chromium has no sandbox for root.
    for flag in QUIET.split() + ["no-sandbox", "disable-dev-shm-usage"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


def find(browser, selector):
    return browser.find_element("css selector", selector)


def text(browser, selector):
    return WebDriverWait(browser, 30).until(lambda _: find(browser, selector).text)


def test_a_recommenders_page(browser, shop):
    items = ["<img src=x onerror=alert(1)>", 2**60 + 1]
    shop.post("/events", json=rows((f"fan {i}", item) for i in range(300) for item in items))
    browser.get(str(shop.base_url))
    assert text(browser, "#events") == f"{shop.get('/stats').json()['events']:,}"
    assert "popularity" in text(browser, "#popularity")
    assert len(browser.find_elements("css selector", "#load td + td")) == 6
    find(browser, "#try input").send_keys("a&b=c\n")
    shown = text(browser, "#list")
    assert set(items) <= dict(lists(shop, "a&b=c")).keys()
    assert all(str(item) in shown for item in items)
    assert browser.find_elements("css selector", "img") == []
    assert browser.get_log("browser") == []


def test_a_regressions_page_asks_for_its_token(browser, tariff):
    with served(tariff.path, RELFIT_TOKEN="a-long-enough-token") as client:
        browser.get(str(client.base_url))
        assert "needs its token" in text(browser, "#problem")
        find(browser, "#login input").send_keys("a-long-enough-token\n")
        assert "zonesouth<img src=x>" in text(browser, "#coefficients")
        assert "<b>age</b>" in text(browser, "#score")
        fields = browser.find_elements("css selector", "#score input")
        for field, value in zip(fields, ["33", "north", "true\n"], strict=True):
            field.send_keys(value)
        [expected] = tariff.model.predict({"<b>age</b>": [33], "zone": ["north"], "new": [True]})
        assert float(text(browser, "#prediction")) == pytest.approx(expected, rel=1e-4)
        assert browser.find_elements("css selector", "img, b") == []


def test_the_docs_list_each_route(browser, shop):
    browser.get(str(shop.base_url.join("docs")))
    assert all(name in text(browser, "#routes") for name in ("POST /events", "1 to 1000"))
