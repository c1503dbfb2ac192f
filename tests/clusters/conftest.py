import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def folder(request):
    """Outside /tmp, of which each host has its own. It is kept, with all logs, if a check fails."""
    path = Path(tempfile.mkdtemp(prefix="seqml-", dir="/var/tmp"))
    print(f"Logs: {path}")
    yield path
    if not request.session.testsfailed:
        shutil.rmtree(path)
