"""batch_record_v1.zip holds two batches of release 0.1.0 and their pictures, one of which failed.

Never write it anew: every later release must open it whole.
"""

import os
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from colour_pipeline import mesh_colours
from running_cli import run

OUT = ("generate", "in", "-o", "out", "--lods", 1)
DRAFT = ("generate", "in/chest.png", "-o", "draft", "--quality", "draft", "--orbit", "dynamic", "--seed", 3)
DRAFT += ("--height", 2)
WRITTEN_AT = 1_700_000_000


@pytest.fixture(autouse=True)
def studio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(Path(__file__).with_name("batch_record_v1.zip")) as sample:
        sample.extractall()
    for file in Path().rglob("*"):
        os.utime(file, (WRITTEN_AT, WRITTEN_AT))


def meshes():
    return {path: path.read_bytes() for path in Path().rglob("*.glb")}


def test_finished_props_keep_their_names_and_only_the_failed_one_is_made(journal, capsys):
    before, size = meshes(), Image.open("out/contact_sheet.png").size
    assert run(journal.factory(), *OUT) == 0 and "1 made, 3 already done" in capsys.readouterr().out
    assert run(journal.factory(), *OUT) == 0 and "0 made, 4 already done" in capsys.readouterr().out
    assert [call["colour"] for call in journal.calls("props")] == ["grey"]
    assert meshes().items() > before.items() and Image.open("out/contact_sheet.png").size == size


@pytest.mark.parametrize("same", ["", "--steps 20", "--sampler euler", "--base flat"])
def test_options_that_came_later_do_not_undo_a_prop(journal, same):
    assert run(journal.factory(), *DRAFT, *same.split()) == 0 and not journal.calls("load")


@pytest.mark.parametrize("other", ["--steps 16", "--sampler dpmpp", "--symmetric", "--triangles 900"])
def test_asking_for_something_else_makes_it_again_under_its_name(journal, other):
    assert run(journal.factory(), *DRAFT, *other.split()) == 0
    assert len(journal.calls("props")) == 1 and mesh_colours("draft") == {"chest.glb": "red"}


def test_its_unchanged_files_are_replaced_and_its_edited_ones_are_not(journal, capsys):
    Path("out/a_png.glb").touch()
    Path("out/a_jpg_LOD1.glb").write_text("saved by another program, and copied with an old date")
    os.utime("out/a_jpg_LOD1.glb", (WRITTEN_AT, WRITTEN_AT))
    sheet = Path("out/contact_sheet.png").read_bytes()
    assert run(journal.factory(), "generate", "in", "-o", "out") == 1
    assert "2 made, 0 already done, 2 failed" in capsys.readouterr().out
    assert Path("out/a_jpg_LOD1.glb").exists() and not Path("out/chest_LOD1.glb").exists()
    assert Path("out/.orbitmesh/format1/contact_sheet.png").read_bytes() == sheet
