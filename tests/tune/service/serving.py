"""The real `seqml serve`, and a real browser."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil
from selenium import webdriver
from selenium.webdriver.common.by import By

import tune
from tests.tune.processes import SEQML, eventually
from tune.execution.ray.driver_process import session_members

TOKEN = "a-token-for-tests"
ODD = "<b>50% & $(exit) 'é?#"
"""A name that means something to HTML, to a URL and to a shell."""


def http(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)


@contextmanager
def serving(lab, *options, port=0):
    """The server's process, with `.url`, `.port`, `.client` and `.said()`."""
    log = lab.steering / "server.log"
    command = [*SEQML, "serve", f"--port={port}", "--methods=.", "--checkpoint-seconds=0", *options]
    environment = lab.environment | {"SEQML_TOKEN": TOKEN}
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=lab.folder, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(lambda: "The token" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            server.url, server.port = re.search(r"http://127.0.0.1:(\d+)", log.read_text()).group(0, 1)
            server.client, server.said = tune.connect(server.url, TOKEN), log.read_text
            yield server
        finally:
            server.kill()


def family(process):
    """Its descendants, and the other members of their sessions: `ray start` leaves Ray's parts orphans."""
    children = psutil.Process(process.pid).children(recursive=True)
    return list({*children, *(member for child in children for member in session_members(child.pid))})


def survey(server):
    """The server's processes. Some end as we look."""
    found = []
    for process in [psutil.Process(server.pid), *family(server)]:
        with suppress(psutil.NoSuchProcess):
            found.append(
                SimpleNamespace(
                    name=process.name(),
                    command=process.cmdline(),
                    environment=process.environ(),
                    sockets=process.net_connections(),
                )
            )
    return found


class Browser(webdriver.Chrome):
    """Headless Chromium, which can resolve no name."""

    PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")

    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = self.PROGRAMS[0]
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking no-proxy-server"
        for flag in [*flags.split(), "disable-component-update", *["no-sandbox"] * (os.geteuid() == 0)]:
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        super().__init__(options, webdriver.ChromeService(self.PROGRAMS[1]))

    def text(self, selector="body"):
        """It is empty while the page loads, since a part of a page may have arrived without the rest."""
        script = "return document.readyState == 'complete' && document.querySelector(arguments[0])?.innerText"
        return self.execute_script(script, selector) or ""

    def shows(self, text, selector="body"):
        return eventually(lambda: text in (shown := self.text(selector)) and shown)

    def sign_in(self, token=TOKEN):
        self.find_element(By.NAME, "token").send_keys(token + "\n")

    def press(self, label):
        self.find_element(By.XPATH, f"//*[self::button or self::a][normalize-space() = '{label}']").click()
