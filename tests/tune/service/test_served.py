"""The real server on its own Ray: two sweeps, a browser, a kill and a restart."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

import tune
from tests.tune.lab import HELD_AT, Lab, once_each
from tests.tune.processes import SEQML, alive, eventually
from tests.tune.service.serving import ODD, TOKEN, Browser, family, serving, survey

pytestmark = [pytest.mark.ray, pytest.mark.slow]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    story = SimpleNamespace(lab=lab, page=None)
    first, second = lab.write(seeds=3), lab.write("t", seeds=[10], variants={"<i>": {}})
    with ExitStack() as stack:
        browser = stack.enter_context(Browser()) if all(Browser.PROGRAMS) else None
        server = stack.enter_context(serving(lab))
        client = server.client
        lab.environment |= {"SEQML_SERVER": server.url, "SEQML_TOKEN": TOKEN}

        # The first sweep takes both workers, and gives one up when a trial ends.
        lab.hold(0, 1)
        client.submit(first)
        lab.held(server, 2)
        client.submit(second, name=ODD)
        heartbeat = lab.store.sweep(ODD).path / "status.json"
        eventually(lambda: heartbeat.exists() and "workers" in heartbeat.read_text())
        time.sleep(5)  # sweeps read each other's claims every two seconds
        lab.hold(1, 2, 10)
        eventually(lambda: lab.log("held") and client.status("s").counts.done)
        story.held = lab.held(server, 1)
        eventually(lambda: [t.fraction for s in client.statuses() for t in s.running] == [HELD_AT] * 2)
        story.shared = client.statuses()
        surveyed = survey(server)
        story.environments = [process.environment for process in surveyed if process.name == "raylet"]
        story.listeners = {
            each.laddr.ip
            for process in surveyed
            for each in process.sockets
            if each.status == psutil.CONN_LISTEN
        }
        if browser:
            story.page = look_around(browser, server)

        command = [*SEQML, "submit", "s.yaml", "--wait"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        waiter = stack.enter_context(subprocess.Popen(command, cwd=lab.folder, env=lab.environment, **pipes))
        stack.callback(waiter.kill)
        story.greeting = waiter.stderr.readline()
        assert "Started" in waiter.stderr.readline()

        processes = family(server)
        server.kill()
        eventually(lambda: not alive(processes))
        if browser:
            story.page.alone = browser.shows("cannot be reached", "#notice")

        lab.hold(1, 10)
        server = stack.enter_context(serving(lab, port=server.port))
        story.restarted = server.said()
        lab.held(server, 2)
        if browser:
            eventually(lambda: not browser.text("#notice:not([hidden])"))
            browser.press("Stop")
            browser.switch_to.alert.accept()
            story.page.stopped = browser.shows("stopped", "#progress")
        story.stop = lab.run("stop", ODD)

        lab.hold()
        story.table, story.waited = waiter.communicate(timeout=200)
        story.code = waiter.returncode
        story.again = client.submit(first)
        story.stopped = client.status(ODD)

        # A controller that is killed is replaced.
        client.submit(second, name=ODD)
        os.kill(eventually(lambda: client.status(ODD).controller).pid, signal.SIGKILL)
        story.resumed = client.wait(ODD, timeout=200)
        story.log = lab.run("logs", ODD, "--follow").out
        story.summary = client.table(ODD)

        processes = family(server)
        server.terminate()
        story.exit = server.wait(60)
        eventually(lambda: not alive(processes))
        story.said = server.said()
    return story


def look_around(browser, server):
    page = SimpleNamespace()
    browser.get(server.url)
    browser.sign_in("wrong")
    browser.shows("not this server's token")
    browser.sign_in()
    page.overview = browser.shows("CPUs in use: 2 of 2")
    browser.get_log("browser")  # the two refusals
    browser.press("s")
    page.table = browser.shows("ACC", "#tables")
    page.sweep = browser.text()
    page.figures = eventually(
        lambda: browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    )
    browser.get(server.client.page(ODD))
    page.odd = browser.text("h1"), browser.shows("<i>", "#running")
    page.fetched = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    page.url, page.complaints = server.url, browser.get_log("browser")
    return page


@pytest.fixture
def page(story):
    return story.page or pytest.skip("needs chromium and chromedriver")


def test_a_later_sweep_gets_its_share_before_the_earlier_one_ends(story):
    assert list(story.held) == [10]
    assert {s.name: (s.state, s.counts.running, s.counts.pending) for s in story.shared} == {
        "s": ("running", 1, 1),
        ODD: ("running", 1, 0),
    }


def test_everything_listens_on_loopback_and_ray_has_a_token_of_its_own(story):
    assert story.listeners <= {"127.0.0.1", "::ffff:127.0.0.1"}
    [(mode, token)] = {(each["RAY_AUTH_MODE"], each["RAY_AUTH_TOKEN"]) for each in story.environments}
    assert (mode, len(token)) == ("token", 64)
    assert not any("SEQML_TOKEN" in environment for environment in story.environments)


def test_a_restarted_server_resumes_and_no_step_is_taken_twice(story):
    assert "to resume: 2" in story.restarted
    assert story.lab.steps() == once_each([0, 1, 2, 10])
    story.lab.assert_equal_to_an_unbroken_run()


def test_a_waiting_client_outlasts_the_restart(story):
    assert story.greeting.startswith("s: already running, 3 trials")
    assert "to come back" in story.waited
    assert story.waited.endswith("Ended: 3 done\n")
    assert (story.code, "ACC" in story.table) == (0, True)


def test_a_finished_sweep_is_not_started_again(story):
    assert (story.again.started, story.again.state) == (False, "finished")


def test_a_stopped_sweep_stays_so_until_it_is_submitted_again(story):
    assert story.stop.out == f"{ODD}: stopped\n"
    assert (story.stopped.state, story.stopped.counts.pending) == ("stopped", 1)
    assert story.resumed.state == "finished"
    assert (story.log.count("Started"), story.log.count("Interrupted")) == (4, 1)
    assert story.summary.equals(tune.load(ODD, story.lab.store.root).summary)


def test_sigterm_ends_the_server_quietly(story):
    assert story.exit == 143
    assert len(story.said.splitlines()) == 5, story.said


def test_the_server_says_that_it_starts_and_then_how_to_reach_it(story):
    starting, serving, hint, _ = story.restarted.splitlines()
    assert starting.startswith("Starting the service")
    assert hint.endswith(f"seqml submit quickstart --server {serving.split()[-1]}")


def test_the_page_shows_progress_the_table_so_far_and_figures(page):
    assert "1 done, 1 running, 1 pending" in page.overview
    assert " left" in page.overview
    assert "seed=1: 70% after" in page.sweep
    assert "incomplete: 2 pending" in page.table
    assert all(page.figures)


def test_the_page_keeps_names_as_text_and_needs_nothing_from_outside(page):
    assert page.odd[0] == ODD
    assert ODD in page.overview
    assert page.fetched
    assert all(url.startswith(f"{page.url}/") for url in page.fetched)
    assert page.complaints == []


def test_the_page_outlasts_the_restart_and_its_button_stops_the_sweep(page):
    assert "what it showed last" in page.alone
    assert "Stop" not in page.stopped
