"""Real browsers, a proxy that adds TLS, and a server that can stop and start within a test."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.support.wait import WebDriverWait

from relfit.serve import predicting
from relfit.serve.app import make_app
from relfit.serve.description import model_digest
from tests.servers import free_port

ROOT = Path(__file__).parents[2]
FLAGS = "headless disable-gpu no-first-run disable-background-networking disable-component-update"
FLAGS += " hide-scrollbars"


def program(*names):
    """The first that is installed, here or by `make tools`. Skips the test if none is."""
    folders = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(ROOT / "build/tools/bin")])
    found = (shutil.which(name, path=folders) for name in names)
    return next(filter(None, found), None) or pytest.skip(f"{names[0]} is not installed")


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.accept_insecure_certs = program("chromium"), True
    # Chromium has no sandbox for root.
    for flag in FLAGS.split() + ["no-sandbox", "disable-dev-shm-usage"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("-headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


class Tab:
    """What a user does and sees. Every look waits for what it expects."""

    def __init__(self, browser):
        self.browser = browser

    def until(self, condition):
        ignored = NoSuchElementException, StaleElementReferenceException
        return WebDriverWait(self.browser, 30, 0.05, ignored).until(lambda _: condition())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def find(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def text(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(x => x.innerText)"
        return "\n".join(self.browser.execute_script(script, selector))

    def sees(self, selector, expected):
        try:
            self.until(lambda: expected in self.text(selector))
        except Exception:
            pytest.fail(f"{expected!r} is not in {selector}: {self.text(selector)!r}")

    def field(self, section, label):
        """The control that has this label."""
        [own] = self.until(lambda: [x for x in self.all(f"{section} label") if x.text == label])
        return self.browser.find_element("id", own.get_attribute("for"))

    def type(self, section, texts):
        for label, text in texts.items():
            if (control := self.field(section, label)).tag_name == "input":
                control.clear()
            control.send_keys(text)

    def press(self, section, name):
        def click():
            found = self.all(f"{section} :is(button, summary)")
            named = [x for x in found if name in (x.text, x.get_attribute("aria-label"))]
            return named and not named[0].click()

        self.until(click)

    def emulate(self, width, locale="en-US"):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.execute_cdp_cmd("Emulation.setLocaleOverride", {})
        self.browser.execute_cdp_cmd("Emulation.setLocaleOverride", {"locale": locale})


@contextmanager
def hosted(model, port=0, token=None):
    """The URL of a regression's server, which runs on a thread."""
    app = make_app(predicting.routes(model), token, model_digest(model))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def behind_tls(port, folder):
    """The URL of nginx, set up as the manual shows, before the server at this port."""
    nginx, openssl, own = program("nginx"), program("openssl"), free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command = [openssl, *request.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    site = (ROOT / "docs/pages.md").read_text("utf-8").split("```nginx")[1].split("```")[0]
    site = site.replace("listen 443", f"listen 127.0.0.1:{own}").replace(":8000", f":{port}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths} {site} }}")
    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as proxy:
        try:
            while not (folder / "nginx.pid").exists():
                assert proxy.poll() is None, (folder / "error.log").read_text()
                time.sleep(0.02)
            yield f"https://127.0.0.1:{own}/claims/"
        finally:
            proxy.terminate()
