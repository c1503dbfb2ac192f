from tests.sweeps.conftest import cli, out, runner

__all__ = ["cli", "out", "runner"]
