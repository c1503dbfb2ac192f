"""`seqml serve`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seqml.extras import require
from tune.cli.options import DEFAULT_OUT, CheckpointSeconds, Data, Out, WaitForNodes
from tune.cli.signals import interruptible
from tune.service import DEFAULT_PORT


def serve(
    host: Annotated[
        str, typer.Option(metavar="TEXT", help="The address to listen on. The service has no TLS.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")
    ] = DEFAULT_PORT,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT|auto", help="Run the sweeps on this Ray cluster.")
    ] = None,
    wait_for_nodes: WaitForNodes = False,
    methods: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", exists=True, file_okay=False, help="Let sweeps import the methods in this folder."
        ),
    ] = None,
    checkpoint_seconds: CheckpointSeconds = 60,
    out: Out = DEFAULT_OUT,
    data: Data = None,
) -> None:
    """Run the sweep service: an HTTP API and a live page, which go on when their clients have left."""
    require("service", "seqml serve", "fastapi", "uvicorn")
    with interruptible("The service has ended. Unfinished sweeps go on when it is started again."):
        print("Starting the service and its Ray, which takes a few seconds.", file=sys.stderr, flush=True)
        from tune.service.server import run
        from tune.service.settings import ServiceSettings

        run(ServiceSettings.of(out, data, methods, address, wait_for_nodes, checkpoint_seconds), host, port)
