"""Runs one command and turns its outcome into a line of text and an exit status."""

import io
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from orbitmesh_protocol.keys import hide_token

from ..runtime.failures import explain, notes
from ..runtime.signals import raising_terminated
from .arguments import build_parser
from .terminal import escape

if TYPE_CHECKING:
    from ..jobs.worker import MakePipeline

INTERRUPTED = 130  # the shell's convention for Ctrl+C


def main(argv: Sequence[str] | None = None, make_pipeline: "MakePipeline | None" = None) -> int:
    """Returns the exit status. `make_pipeline` takes a device name, and must be picklable for the workers."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help()
        return 2
    args.make_pipeline = make_pipeline
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot encode every file name
    try:
        with raising_terminated():
            return args.run(args)
    except KeyboardInterrupt as interrupt:
        _say("Interrupted.", interrupt)
        return INTERRUPTED
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        _say(message, error)
        return 1


def _say(message: str, error: BaseException) -> None:
    with suppress(OSError):  # the terminal may have closed
        print("orbitmesh:", *map(escape, [hide_token(message), *notes(error)]), file=sys.stderr)
