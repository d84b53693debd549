"""Runs one command and turns its outcome into a line of text and an exit status."""

import io
import signal
import sys
from collections.abc import Sequence

from orbitmesh_protocol.keys import hide_token

from ..batch.recipe import MakePipeline
from ..runtime.failures import explain, notes
from .arguments import build_parser

INTERRUPTED = 130  # the shell's convention for Ctrl+C


def main(argv: Sequence[str] | None = None, make_pipeline: MakePipeline | None = None) -> int:
    """Returns the exit status. `make_pipeline` takes a device name, and must be picklable for a batch."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help()
        return 2
    args.make_pipeline = make_pipeline
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot encode every file name
    # Being told to stop must tidy up as Ctrl+C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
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
    finally:
        signal.signal(signal.SIGTERM, previous)


def _say(message: str, error: BaseException) -> None:
    print("orbitmesh:", hide_token(message), *notes(error), file=sys.stderr)
