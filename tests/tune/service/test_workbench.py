"""The page's flows in a real browser, at a phone's width, against the server without Ray."""

import asyncio
import json
import threading
from dataclasses import replace
from itertools import permutations

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import tune
from seqml import InputError
from tests.tune.processes import eventually
from tests.tune.service.serving import ODD, Browser
from tests.tune.sweeps import DOMAINS, scoring, scripted, sweep_of
from tune.monitoring.event_file import EventFile
from tune.monitoring.heartbeat import Heartbeat
from tune.records.excerpt import Excerpt
from tune.service import api, renderings

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(Browser.PROGRAMS), reason="needs chromium and chromedriver"),
]

FILE = "trial:\n" + "".join(
    f"  {key}: {json.dumps(value)}\n" for key, value in DOMAINS.items() if key != "domains"
)
ORDERS = [*permutations(["synthetic-shapes", "synthetic-colours", "synthetic-textures"], 2)][:3]
LEVELS = {"sequential": 40, "ewc": 45, "lwf": 50, "er": 60}
FILE += f"grid: {json.dumps({'method': [*LEVELS], 'domains': ORDERS})}\nseeds: 2\n"
SWEEP = sweep_of(grid={"steps": [10, 9, 100]})
# Ten times the pace, but for the limits on requests, which a busy machine would otherwise reach.
HURRY = "const wait = setTimeout; window.setTimeout = (call, ms) => wait(call, ms < 1e4 ? ms / 10 : ms);"


LIVE_FIGURES = renderings.live_figures


def costly(job):
    result = scoring(lambda settings: LEVELS[settings["method"]])(job)
    return replace(
        result, metrics=result.metrics | {"cost.compute": 10 * LEVELS[job.config.flat()["method"]]}
    )


def no_figures(out, name):
    raise ValueError("no <ink>")


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": HURRY})
        yield browser


@pytest.fixture
def browser(chromium, server, front, runner, monkeypatch, tmp_path):
    monkeypatch.setattr(renderings, "live_figures", no_figures)
    cookie = {"name": server.auth.cookie, "value": server.auth.sessions.begin(), "url": server.url}
    chromium.execute_cdp_cmd("Network.setCookie", cookie)
    chromium.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    yield chromium
    chromium.execute_script("sessionStorage.clear()")
    chromium.get("about:blank")


def downloaded(folder, suffix):
    return eventually(lambda: next(folder.glob(f"*.{suffix}"), None)).read_bytes()


def choose(browser, name, value):
    Select(browser.find_element(By.NAME, name)).select_by_value(value)


def field(browser, name):
    return browser.find_element(By.ID, name)


def column(browser, heading):
    cells = "document.querySelector('table').querySelectorAll(arguments[0])"
    script = f"return [...{cells}].map(cell => cell.innerText.trim())"
    return browser.execute_script(script, f"td[data-heading='{heading}']")


def edges(browser, selector, side):
    script = f"return [...document.querySelectorAll(arguments[0])].map(e => e.getBoundingClientRect().{side})"
    return browser.execute_script(script, selector)


def assert_fits(browser):
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    assert max(edges(browser, ".stacked td", "right"), default=0) <= 390
    script = "return [...document.querySelectorAll('button, .button, select')].map(e => e.offsetHeight)"
    assert min(filter(None, browser.execute_script(script))) >= 44


def test_from_an_empty_server_to_a_papers_table_and_figure(browser, front, runner, tmp_path, monkeypatch):
    monkeypatch.setattr(renderings, "live_figures", LIVE_FIGURES)
    browser.get(front.url)
    browser.press("Open the quickstart")
    assert "name: quickstart" in field(browser, "text").get_property("value")
    wrong = FILE.replace("shots: 1", "shots:1")
    browser.execute_script("arguments[0].value = arguments[1]", field(browser, "text"), wrong)
    field(browser, "name").send_keys(ODD)
    browser.press("Submit")
    browser.shows("a colon and a space", "#fault")
    assert browser.text("#lines .wrong") == "5"
    browser.switch_to.active_element.send_keys("  shots: 1")  # over the line, which the error selected
    browser.refresh()
    assert field(browser, "text").get_property("value") == FILE
    browser.press("Check")
    browser.shows("24 to run", "#plan")
    assert (front.submissions.names(), browser.text("#fault")) == ([], "")
    assert_fits(browser)
    browser.press("Submit")
    browser.shows("has not begun", "#tables")
    assert browser.text("h1") == ODD

    runner.trial = costly
    browser.get("about:blank")  # or it would draw each stage of the sweep
    tune.sweep(dict(front.submissions.active())[ODD].document)
    front.submissions.amend(*front.submissions.active()[0], stage="ended")
    browser.get(front.client.page(ODD))
    browser.shows("Findings", "#tables")
    assert column(browser, "method") == [*LEVELS]
    browser.shows("PDF", "#figures")
    assert_fits(browser)
    browser.find_element(By.CSS_SELECTOR, "[href$='/acc-against-cost.pdf']").click()
    assert downloaded(tmp_path, "pdf").startswith(b"%PDF")
    browser.find_element(By.CSS_SELECTOR, "#figure-acc-against-cost img").click()
    assert browser.current_url.endswith(".png")
    assert browser.execute_script("return document.images[0].naturalWidth") > 390

    browser.get(front.client.page(ODD))
    browser.shows("Findings", "#tables")
    choose(browser, "rows", "method")
    choose(browser, "columns", "domains")
    choose(browser, "decimals", "1")
    browser.press("LaTeX, Markdown, CSV")
    browser.shows("Download")
    layout = {"rows": "method", "columns": "domains", "decimals": 1}
    acc, bwt = (front.client.export(ODD, "summary", "latex", metrics=m, **layout) for m in ("acc", "bwt"))
    assert (acc.count(b"begin{tabular}"), b"65.6" in acc, b"65.60" in acc) == (1, True, False)
    browser.find_element(By.NAME, "metrics").send_keys("BWT")
    browser.press("Download")
    assert downloaded(tmp_path, "tex") == bwt
    browser.find_element(By.NAME, "metrics").send_keys(Keys.BACKSPACE * 3, "ACC")
    browser.execute_script("addEventListener('copy', ({ target }) => (window.copied = target.value))")
    browser.press("Copy")
    assert eventually(lambda: browser.execute_script("return window.copied")) == acc.decode()
    assert_fits(browser)

    browser.press("Sign out")
    browser.shows("Token")
    browser.back()
    assert ODD not in browser.shows("Token")


def test_a_taken_name_and_stale_results_are_asked_about(browser, front, runner):
    runner.trial = lambda job: scripted(
        job, status="failed" if job.seed else "done", revisions={"sampling": 99}
    )
    tune.sweep(SWEEP | {"seeds": 2})
    browser.get(f"{front.url}/sweeps/s")
    browser.press("Retry failed trials")
    assert "--stale" not in browser.shows("3 trials of this sweep from other seqml code", "dialog")
    assert_fits(browser)
    browser.press("Back")
    assert front.submissions.active() == []

    browser.press("Edit")
    field(browser, "text").send_keys("keep: none\n")
    browser.press("Submit")
    browser.shows("Another sweep is named 's'", "dialog")
    browser.press("Replace it")
    browser.shows("from other seqml code", "dialog")
    assert front.submissions.active() == []
    browser.press("Compute them again")
    browser.shows("starting", "#progress")
    assert dict(front.submissions.active())["s"].stale == "rerun"


def test_a_draft_says_so_and_is_gone_once_it_is_discarded(browser, front):
    tune.sweep(SWEEP)
    browser.get(f"{front.url}/new?sweep=s")
    field(browser, "text").send_keys("# mine")
    browser.refresh()
    assert "your draft" in browser.text()
    browser.press("Discard changes")
    browser.switch_to.alert.accept()
    eventually(lambda: "your draft" not in browser.text())
    tune.sweep(SWEEP | {"seeds": 2})
    browser.get(f"{front.url}/new?sweep=s")
    assert "seeds: 2" in field(browser, "text").get_property("value")
    assert "your draft" not in browser.text()


def test_tables_keep_their_order_and_filter_and_say_when_they_are_old(browser, front, runner, out):
    runner.trial = scoring(lambda settings: {10: 50, 9: 8, 100: 9}[settings["steps"]])
    tune.sweep(SWEEP)
    browser.get(f"{front.url}/sweeps/s")
    browser.shows("ValueError: no <ink>", "#figures")
    browser.shows("ACC", "#tables")
    browser.press("steps")
    eventually(lambda: column(browser, "steps") == ["9", "10", "100"])
    browser.press("ACC")
    eventually(lambda: column(browser, "steps") == ["9", "100", "10"])
    field(browser, "filter").send_keys("steps=10")
    tune.sweep(SWEEP | {"seeds": 2})
    browser.shows("±", "table")
    assert column(browser, "steps") == ["10"]
    browser.refresh()
    browser.shows("hides 2 rows")

    with pytest.MonkeyPatch.context() as patch:
        revision = front.submissions.revision("s")
        patch.setattr(front.submissions, "revision", lambda name: revision)
        tune.sweep(SWEEP | {"seeds": 3})
        browser.shows("Old: this has 6 of the 9 finished trials", ".age")
    eventually(lambda: not browser.text(".age"))

    browser.press("Trials")
    browser.shows("9 trials")
    field(browser, "filter").send_keys("seed=0")
    browser.shows("3 of 9 trials")
    browser.press("ACC")
    eventually(lambda: column(browser, "ACC") == ["8.00", "9.00", "50.00"])
    assert_fits(browser)


def test_retry_watch_a_trial_cancel_a_cell_and_stop(browser, front, runner):
    runner.trial = lambda job: scripted(job, status="failed")
    trial_id = tune.sweep(SWEEP).trials["trial_id"][1]
    browser.get(f"{front.url}/sweeps/s")
    assert "3 failed" in browser.shows("it broke", "#failures")
    assert "Stop" not in browser.text("#progress")
    browser.press("Retry failed trials")
    browser.shows("Stop", "#progress")

    folder = front.submissions.store.sweep("s")
    with Heartbeat(folder, lambda: {"running": {trial_id: {"fraction": 0.5, "started": 0}}}):
        curve = EventFile(folder.path / "tensorboard" / f"steps=9 seed=0 {trial_id[:8]}")
        browser.shows("50%", "#running")
        browser.find_element(By.CSS_SELECTOR, "#running a").click()
        browser.shows("No point", "#curves")
        curve.extend([{"total_step": 1, "loss": 2.0}, {"total_step": 2, "loss": 1.25}])
        browser.shows("loss, last 1.25", "#curves")
        for last in ("first", "second"):
            output = Excerpt("line\n" * 100 + last)
            front.submissions.store.trial(trial_id).add_output(output, new_attempt=False)
            browser.shows(last, "#output")
            box, text = edges(browser, ".tail, .tail span", "bottom")
            assert box - 30 < text <= box
        assert_fits(browser)

        browser.get(f"{front.url}/sweeps/s/cells?q=running")
        browser.shows("Cancel")
        assert_fits(browser)
        browser.press("Cancel")
        browser.switch_to.alert.accept()
        browser.shows("Resume cancelled cells")
        assert front.client.status("s").cancelled == [1]
        browser.press("Stop")
        browser.switch_to.alert.accept()
        assert "Stop" not in browser.shows("stopping", "#progress")


def test_a_hung_server_is_not_shown_as_running(browser, front, monkeypatch):
    tune.sweep(SWEEP)
    awake, statuses = threading.Event(), front.submissions.statuses
    with Heartbeat(front.submissions.store.sweep("s")):
        browser.get(front.url)
        browser.shows("running", "#sweeps")
        monkeypatch.setattr(front.submissions, "statuses", lambda: awake.wait(60) and statuses())
        try:
            browser.shows("unknown", "#sweeps")
            assert "does not answer" in browser.text("#notice")
        finally:
            awake.set()
        browser.shows("running", "#sweeps")
        eventually(lambda: not browser.text("#notice"))


def test_check_tells_of_a_server_that_hangs_or_is_away_until_it_is_back(browser, front, monkeypatch):
    browser.get(f"{front.url}/new")
    field(browser, "text").send_keys("trial 1")
    awake, names = threading.Event(), front.submissions.names
    monkeypatch.setattr(front.submissions, "names", lambda: awake.wait(60) and names())

    async def hang(*_):
        await asyncio.to_thread(awake.wait, 60)
        raise InputError("checked at last")

    monkeypatch.setattr(api, "admit", hang)
    try:
        browser.press("Check")
        assert "Checking" not in browser.shows("does not answer")
    finally:
        awake.set()
    browser.shows("checked at last", "#fault")
    eventually(lambda: not browser.text("#notice"))

    browser.set_network_conditions(offline=True, latency=0, throughput=0)
    try:
        browser.press("Check")
        browser.shows("cannot be reached", "#notice")
    finally:
        browser.delete_network_conditions()
    eventually(lambda: "cannot be reached" not in browser.text() and field(browser, "check").is_enabled())
