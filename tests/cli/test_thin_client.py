"""Asking for help, or for a job on a server, must not wait for the heavy libraries."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from colour_pipeline import Journal, mesh_colours, write_picture
from running_cli import run

HEAVY = {"torch", "diffusers", "transformers", "huggingface_hub", "scipy", "skimage", "ray", "av"}


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return Journal(tmp_path_factory.mktemp("journal") / "calls")


@pytest.fixture(scope="module")
def address(tmp_path_factory, journal):
    with journal.server(tmp_path_factory.mktemp("backend"), {}) as it:
        yield it.address.line()


@pytest.fixture(autouse=True)
def studio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(Path("in/a.png"), "red")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "orbitmesh", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = [line for line in result.stderr.splitlines() if line.startswith("import time:")]
    packages = {line.rpartition("|")[2].strip().split(".")[0] for line in lines}
    assert "orbitmesh" in packages
    return packages


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & (HEAVY | {"cv2", "PIL", "rich"})


def test_all_three_jobs_run_on_a_server_without_the_heavy_libraries(address):
    assert not imported_by("generate", "in/a.png", "-o", "direct.glb", "--backend", address) & (HEAVY | {"cv2"})
    assert not imported_by("views", "in/a.png", "-o", "views", "--backend", address) & HEAVY
    assert not imported_by("reconstruct", "views", "-o", "later.glb", "--backend", address) & HEAVY
    assert mesh_colours(".") == {"direct.glb": "red", "later.glb": "red"}


def test_the_new_options_reach_a_servers_worker(address, journal):
    picture = ("in/a.png", "--sampler", "euler", "--backend", address)
    assert run(None, "generate", *picture, "-o", "out", "--base", "free", "--symmetric") == 0
    assert journal.calls("views")[-1]["options"]["sampler"] == "euler"
    assert journal.calls("props")[-1]["options"].items() >= {"base": "free", "symmetric": True}.items()
    assert run(None, "views", *picture, "-o", "views") == 0
    Image.open("in/a.png").resize((256, 256), Image.Resampling.NEAREST).save("full.png")
    for place in ((), ("--backend", address)):
        line = ("reconstruct", "views", "-o", "a.glb", "--skip", "2,7-8", "--picture", "full.png", *place)
        assert run(journal.factory(), *line) == 0
    assert len(journal.calls("props", skipped=[2, 7, 8], pictures={"20": 256})) == 2


def test_a_batch_runs_on_a_server(address, capsys):
    write_picture(Path("in/b.png"), "blue")
    Path("in/c.png").write_text("not a picture")
    assert run(None, "generate", "in", "-o", "out", "--backend", address) == 1
    assert mesh_colours("out") == {"a.glb": "red", "b.glb": "blue"}
    assert "2 made, 0 already done, 1 failed" in capsys.readouterr().out
    assert Path("out/contact_sheet.png").exists()
