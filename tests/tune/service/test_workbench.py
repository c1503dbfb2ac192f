"""The page's flows in a real browser, at a phone's width, against the server without Ray."""

import json
import threading

import pytest
from selenium.webdriver.common.by import By

import tune
from tests.tune.processes import eventually
from tests.tune.service.serving import ODD, Browser
from tests.tune.sweeps import DOMAINS, scoring, scripted, sweep_of
from tune.monitoring.event_file import EventFile
from tune.monitoring.heartbeat import Heartbeat
from tune.service import renderings

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(Browser.PROGRAMS), reason="needs chromium and chromedriver"),
]

FILE = "trial:\n" + "".join(f"  {key}: {json.dumps(value)}\n" for key, value in DOMAINS.items())
SWEEP = sweep_of(grid={"steps": [10, 9, 100]})
# Ten times the pace, but for the limits on requests, which a busy machine would otherwise reach.
HURRY = "const wait = setTimeout; window.setTimeout = (call, ms) => wait(call, ms < 1e4 ? ms / 10 : ms);"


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
def browser(chromium, front, runner, monkeypatch):
    monkeypatch.setattr(renderings, "live_figures", no_figures)
    chromium.get(f"{front.url}/login")
    chromium.sign_in()
    chromium.shows("New sweep")
    yield chromium
    chromium.get("about:blank")


def field(browser, name):
    return browser.find_element(By.ID, name)


def column(browser, number, table="table"):
    cells = f"{table} tbody tr:not([hidden]) td:nth-child({number})"
    script = "return [...document.querySelectorAll(arguments[0])].map(cell => cell.innerText.trim())"
    return browser.execute_script(script, cells)


def assert_fits(browser):
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    script = "return [...document.querySelectorAll('button, .button, select')].map(e => e.offsetHeight)"
    assert min(filter(None, browser.execute_script(script))) >= 44


def test_from_an_empty_server_to_a_latex_table(browser, front):
    browser.press("Open the quickstart")
    assert "name: quickstart" in field(browser, "text").get_property("value")
    wrong = FILE.replace("shots", "shotz")
    browser.execute_script("arguments[0].value = arguments[1]", field(browser, "text"), wrong)
    field(browser, "name").send_keys(ODD)
    browser.press("Submit")
    browser.shows("shotz", "#fault")
    assert browser.text("#lines .wrong") == "5"
    browser.switch_to.active_element.send_keys("  shots: 1")  # over the line, which the error selected
    browser.refresh()
    assert field(browser, "text").get_property("value") == FILE
    browser.press("Check")
    browser.shows("1 to run", "#plan")
    assert (front.submissions.names(), browser.text("#fault")) == ([], "")
    assert_fits(browser)
    browser.press("Submit")
    browser.shows("has not begun", "#tables")
    assert browser.text("h1") == ODD

    tune.sweep(dict(front.submissions.active())[ODD].document)
    browser.shows("60.00", "#findings")
    browser.shows("ValueError: no <ink>", "#figures")
    assert_fits(browser)
    browser.press("Export")
    assert (
        field(browser, "table").get_property("value") == front.client.export(ODD, "summary", "latex").decode()
    )
    browser.press("Copy")
    browser.shows("Copied")
    assert_fits(browser)

    browser.press("Sign out")
    browser.shows("Token")
    browser.back()
    assert ODD not in browser.shows("Token")


def test_stale_results_are_asked_about(browser, front, runner):
    runner.trial = lambda job: scripted(job, revisions={"sampling": 99})
    tune.sweep(SWEEP)
    browser.get(f"{front.url}/new?sweep=s")
    browser.press("Submit")
    browser.shows("3 trials of this sweep from other seqml code", "#question")
    assert front.submissions.active() == []
    browser.find_element(By.CSS_SELECTOR, "[value=rerun]").click()
    browser.press("Submit")
    browser.shows("starting", "#progress")
    assert dict(front.submissions.active())["s"].stale == "rerun"


def test_tables_keep_their_order_and_filter_and_say_when_they_are_old(browser, front, runner, out):
    runner.trial = scoring(lambda settings: {10: 50, 9: 8, 100: 9}[settings["steps"]])
    tune.sweep(SWEEP)
    browser.get(f"{front.url}/sweeps/s")
    browser.shows("ACC", "#tables")
    browser.find_element(By.XPATH, "//th[. = 'steps']").click()
    assert column(browser, 1) == ["9", "10", "100"]
    browser.find_element(By.XPATH, "//th[. = 'ACC']").click()
    assert column(browser, 1) == ["9", "100", "10"]
    field(browser, "filter").send_keys("steps=100")
    tune.sweep(SWEEP | {"seeds": 2})
    browser.shows("±", "table")
    assert column(browser, 1) == ["100"]
    browser.refresh()
    browser.shows("hides 2 of 3 rows")

    with pytest.MonkeyPatch.context() as patch:
        revision = front.submissions.revision("s")
        patch.setattr(front.submissions, "revision", lambda name: revision)
        tune.sweep(SWEEP | {"seeds": 3})
        browser.shows("Old: this has 6 of the 9 finished trials", ".age")
    eventually(lambda: not browser.text(".age"))

    browser.press("Trials")
    browser.shows("9 trials")
    field(browser, "search").send_keys("seed=0")
    browser.shows("3 of 9 trials")
    browser.press("ACC")
    eventually(lambda: column(browser, 3) == ["8.00", "9.00", "50.00"])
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
        assert_fits(browser)

        browser.get(f"{front.url}/sweeps/s/cells?q=running")
        browser.shows("Cancel")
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
        browser.shows("running", "#sweeps")
        monkeypatch.setattr(front.submissions, "statuses", lambda: awake.wait(60) and statuses())
        try:
            browser.shows("unknown", "#sweeps")
            assert "does not answer" in browser.text("#notice")
        finally:
            awake.set()
        browser.shows("running", "#sweeps")
        eventually(lambda: not browser.text("#notice"))
