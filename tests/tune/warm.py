"""Processes that are forked from one that has loaded torch and pandas, which saves each two seconds."""

import multiprocessing
import os
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "tune.cli",
        "tune.execution.controller",
        "tune.service.validation",
        "seqml.runtime.trial",
        "rich.console",
    ]
)


class Command:
    """`seqml ARGUMENTS` in a session of its own, with the part of `subprocess.Popen` that the tests use.

    A sweep draws no report, which would take longer than its trials.
    """

    def __init__(self, arguments, *, cwd, env, stdout, stderr):
        for path in (stdout, stderr):
            path.write_text("")
        self._process = CONTEXT.Process(target=_main, args=(arguments, cwd, env, stdout, stderr))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds):
        self._process.join(seconds)
        assert self.poll() is not None, f"still running after {seconds} s"
        return self.poll()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self._process.join()


def _main(arguments, folder, environment, stdout, stderr):
    from tune.cli import main
    from tune.execution import controller

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, stdout), (2, stderr)):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    controller.write_report = lambda tables, unless_current: None
    sys.argv = ["seqml", *arguments]
    main()
