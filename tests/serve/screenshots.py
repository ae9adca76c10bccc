"""Retakes the manual's pictures: `tests/on-loopback python -m tests.serve.screenshots`."""

import base64
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import relfit
from tests.serve.browsers import ROOT, Tab, chromium, hosted
from tests.serve.regressions import portfolio
from tests.serve.serving import rows, served

WIDE, PHONE, PHONE_HEIGHT, GAP = 1100, 390, 900, 24
GOODS = {
    "tea": ["assam", "sencha", "earl grey", "oolong", "rooibos", "jasmine", "chai", "matcha"],
    "bakery": ["rye", "bagel", "brioche", "pretzel", "scone", "baguette", "focaccia", "muffin"],
    "fruit": ["apple", "fig", "mango", "pear", "plum", "lime", "cherry", "melon"],
}


def picture(tab, first, last):
    """From the top of one element to the bottom of another."""
    tab.until(lambda: "Working" not in tab.text("main"))
    top, end = tab.find(first).rect["y"] - 8, tab.find(last).rect
    width = tab.browser.execute_script("return innerWidth")
    clip = {"x": 0, "y": top, "width": width, "height": end["y"] + end["height"] + 8 - top}
    options = {"captureBeyondViewport": True, "clip": clip | {"scale": 1}}
    taken = tab.browser.execute_cdp_cmd("Page.captureScreenshot", options)["data"]
    return Image.open(io.BytesIO(base64.b64decode(taken))).convert("RGB")


def save(image, name):
    small = image.quantize(64, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    small.save(ROOT / "docs" / "img" / f"page-{name}.png", optimize=True)


def regression(tab):
    formula = "claims ~ area + fuel + ns(age, 4) + offset(log(exposure))"
    with hosted(relfit.glm(formula, portfolio(20_000), family="poisson")) as url:
        tab.emulate(WIDE)
        tab.browser.get(url)
        tab.type("#case", {"area": "town", "fuel": "petrol", "age": "23", "exposure": "0,5\n"})
        tab.find("#case output")
        save(picture(tab, "header", "#effects"), "regression")
        tab.emulate(PHONE)
        yield picture(tab, "#case", "#effects")
        tab.browser.get(url + "docs")
        tab.find(".opblock-summary-control").click()
        tab.find("textarea")
        yield picture(tab, "nav", "#viewer")


def shopping(draw, count):
    """Made-up users, who mostly keep to one of 30 small ranges of goods."""
    names = [name for own in GOODS.values() for name in own]
    for user in draw.integers(400, size=count).tolist():
        shelf = user % 30 if draw.random() < 0.8 else draw.integers(30)
        yield f"user {user}", f"{names[shelf % 3 * 8 + draw.integers(8)]} {shelf // 3 + 1}"


def recommender(tab, folder):
    kinds = [(name, kind) for kind, names in GOODS.items() for name in names]
    items = [{"item": f"{name} {i + 1}", "category": x} for name, x in kinds for i in range(10)]
    draw = np.random.default_rng(0)
    with served(Path(folder, "shop"), "--new") as client:
        client.put("/items", json=items).raise_for_status()
        tab.emulate(WIDE)
        tab.browser.get(str(client.base_url))
        for _ in range(120):
            client.post("/events", json=rows(shopping(draw, 20))).raise_for_status()
            time.sleep(0.5)
        tab.type("#user", {"User": "user 3\n"})
        tab.find("#user table")
        save(picture(tab, "header", "#user"), "recommender")
        tab.emulate(PHONE)
        yield picture(tab, "#user", "#item")


if __name__ == "__main__":
    with chromium() as browser, tempfile.TemporaryDirectory() as temporary:
        case, docs = regression(Tab(browser))
        phones = [case, *recommender(Tab(browser), temporary), docs]
    sheet = Image.new("RGB", (3 * PHONE + 2 * GAP, PHONE_HEIGHT), "#dde1e7")
    for number, phone in enumerate(phones):
        sheet.paste(phone, (number * (PHONE + GAP), 0))
    save(sheet, "phones")
