"""With this folder on its path, a Python process finds itself on a machine with the card that $CARD names."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

if "HASTY" in os.environ:  # Ray waits a minute for a head that has gone, and a local one inherits no setting.
    os.environ["RAY_gcs_rpc_server_reconnect_timeout_s"] = "2"  # noqa: SIM112


def working(torch):
    """Enough of a card for a trial that makes no tensor there. Whoever asks about it is logged."""

    def answer(value):
        def ask(*_):
            with Path(os.environ["STEERING"], "cuda").open("a") as log:
                log.write(f"{os.getpid()}\n")
            return value

        return ask

    cuda, ones = torch.cuda, torch.ones
    cuda.device_count, cuda.is_available, cuda.current_device = answer(1), answer(True), answer(0)
    cuda.init = cuda._lazy_init = answer(None)
    cuda.get_device_name, cuda.default_generators = answer("Stand-in"), (torch.Generator(),)
    torch.ones = lambda *size, device=None, **options: ones(*size, **options)


def install(torch):
    from tests import cards

    if os.environ["CARD"] == "working":
        working(torch)
    else:
        cards.install(getattr(cards, os.environ["CARD"]))


class AfterTorch:
    @staticmethod
    def find_spec(name, path, target=None):
        if name == "torch" and "CARD" in os.environ:
            spec = PathFinder.find_spec(name)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda torch: load(torch) or install(torch)
            return spec


sys.meta_path.insert(0, AfterTorch)
