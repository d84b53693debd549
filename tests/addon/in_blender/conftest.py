"""These checks run inside a real Blender, started by tests/addon/test_addon_in_blender.py."""

import os
from pathlib import Path

import bpy
import pytest
from extension import connect, leave, preferences, pump, runtime, settings


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main():
    leave((yield))


@pytest.fixture(autouse=True)
def empty_file():
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.ed.undo_push(message="Start")  # without a window, this is what turns undo on


@pytest.fixture
def pictures():
    return Path(os.environ["PICTURES"])


@pytest.fixture
def gate():
    """A job of the light pipeline with seed 1 goes on refining until this file exists."""
    path = Path(os.environ["LIGHT_PIPELINE"]) / "go"
    path.unlink(missing_ok=True)
    yield path
    path.touch()


@pytest.fixture
def light(pictures):
    """Connected to a real server with the light pipeline, with a picture chosen."""
    preferences().address = os.environ["LIGHT_ADDRESS"]
    connect()
    settings().image = bpy.data.images.load(str(pictures / "known.png"))
    settings().texture_size = "256"
    yield
    preferences().address = ""
    pump(lambda: not runtime().backend.connected)
