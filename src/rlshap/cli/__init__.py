"""The `rlshap` command: parse, call, print."""

import gc
import logging
import sys

from rlshap.errors import RlshapError


def main() -> None:
    from rlshap.cli.commands import app

    gc.set_threshold(100_000)  # or collections take a fifth of the time of importing and drawing
    logger = logging.getLogger("rlshap")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.handlers = [logging.StreamHandler()]
    try:
        app(prog_name="rlshap")
    except RlshapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == 130:  # Typer's status for Ctrl-C
            print("\nInterrupted. Finished work is kept: run the same command again to continue.", file=sys.stderr)
        raise
