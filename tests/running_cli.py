"""Runs the command line, in this process or in one of its own."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from orbitmesh.cli import main

TESTS = Path(__file__).parent
PYTHONPATH = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
PROGRAM = """
import pickle, signal, sys
from orbitmesh.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background inherits these ignored
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
sys.exit(main(sys.argv[2:], pickle.loads(bytes.fromhex(sys.argv[1]))))
"""


def run(factory, *arguments):
    try:
        return main([str(argument) for argument in arguments], factory)
    except SystemExit as stop:
        return stop.code


@contextmanager
def started(factory, *arguments, terminal=None, **environment):
    """The command in a process group of its own, as a shell starts it."""
    command = [sys.executable, "-c", PROGRAM, pickle.dumps(factory).hex(), *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": PYTHONPATH, **environment}
    pipes = {"stdout": terminal or subprocess.PIPE, "stderr": terminal or subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def names(folder):
    return sorted(path.name for path in folder.iterdir())
