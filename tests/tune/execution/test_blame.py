from dataclasses import replace

from seqml.plugins.user_code import Source, UserCode
from tests.tune.sweeps import scripted, sweep_of
from tune.execution.blame import locate_error

CODE = UserCode((Source("lab.net", "def build():\n    inner()\n", "/josé/lab/net.py", False),))


def test_a_dump_from_a_worker_that_lacks_the_file_gets_the_users_line():
    own, library = '  File "/jos\\xe9/lab/net.py", line 2, in build\n', '  File "/torch.py", line 9, in f\n'
    error, traceback = locate_error("it hung", own + library, CODE)
    assert (error, traceback) == ("lab/net.py:2 in build: it hung", f"{own}    inner()\n{library}")
    assert locate_error("it hung", library, CODE) == ("it hung", library)


def test_one_error_from_several_places_is_alike(cli):
    places = ["", "mine.py:3 in step: ", "lab/net.py:2 in <module>: "]
    cli.runner.trial = lambda job: replace(
        scripted(job, status="failed"), error=places[job.seed % 3] + "MemoryError"
    )
    assert "all failed alike (MemoryError)" in cli("sweep", sweep_of(seeds=8)).err
