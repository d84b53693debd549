"""A batch beside people's own files, beside another batch and on a full disk."""

import errno
import sys
from pathlib import Path

import pytest
from PIL import Image

from colour_pipeline import mesh_colours, write_picture
from orbitmesh.batch import batch
from orbitmesh.batch.record import Record
from orbitmesh.cli.progress import Display
from orbitmesh.events import Notice
from running_cli import run, started

BATCH = ("generate", "in", "-o", "out")


def test_a_prop_that_was_edited_by_hand_is_kept_and_fails_alone_before_the_work(journal, capsys):
    assert run(journal.factory(), *BATCH) == 0
    Path("out/red.glb").write_text("retouched")
    assert run(journal.factory(), *BATCH) == 0
    assert run(journal.factory(), *BATCH, "--height", 2) == 1
    assert "red.glb is in the way, and has changed since" in capsys.readouterr().out
    assert Path("out/red.glb").read_text() == "retouched"
    assert len(journal.calls("views", colour="red")) == 1 and len(journal.calls("views", colour="blue")) == 2


def test_someones_own_contact_sheet_stops_the_batch_before_the_work(journal, capsys):
    write_picture(Path("out/contact_sheet.png"), "grey")
    before = Path("out/contact_sheet.png").read_bytes()
    assert run(journal.factory(), *BATCH) == 1
    assert "contact_sheet.png is in the way" in capsys.readouterr().err and not journal.calls("load")
    assert Path("out/contact_sheet.png").read_bytes() == before


def test_one_more_picture_joins_the_others_on_the_contact_sheet(journal):
    assert run(journal.factory(), *BATCH) == 0
    size = Image.open("out/contact_sheet.png").size  # of two by two
    write_picture(Path("grey.png"), "grey")
    assert run(journal.factory(), "generate", "grey.png", "-o", "out") == 0
    assert Image.open("out/contact_sheet.png").size == size


def test_an_engines_textures_in_the_pictures_folder_are_not_taken_for_pictures(journal, capsys):
    assert [run(journal.factory(), "generate", "in", "-o", "in", "--engine", "godot") for _ in range(2)] == [0, 0]
    assert len(list(Path("in").glob("red*.png"))) > 1 and "0 made, 3 already done" in capsys.readouterr().out


def test_recording_a_prop_writes_as_much_however_many_there_are(monkeypatch):
    record, write_text, written = Record(Path("out")), Path.write_text, []
    monkeypatch.setattr(Path, "write_text", lambda path, text: written.append(write_text(path, text)))
    for number in range(100, 200):
        record.enter(str(number), Path(f"{number}.png"), "digest", {"orbit": None})
    assert len(written) == 101 and written[-1] == written[1]
    assert len(Record(Path("out")).entries) == 100


def test_a_second_batch_into_the_folder_waits_and_both_keep_their_props(journal):
    write_picture(Path("other/red.png"), "grey")
    with started(journal.factory(blue="hang"), *BATCH) as first:
        journal.wait_for("props")
        with started(journal.factory(), "generate", "other", "-o", "out") as second:
            assert "Waiting for another batch" in second.stderr.readline()
            journal.add("go on")
            errors = first.communicate()[1] + second.communicate()[1]
    assert first.returncode == second.returncode == 0, errors
    assert mesh_colours("out") == {"red.glb": "red", "green.glb": "green", "blue.glb": "blue", "red_png.glb": "grey"}
    assert len(Record(Path("out")).entries) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="a file size limit stands in for a full disk")
def test_a_full_disk_stops_a_batch_before_the_work(journal, capsys):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        status = run(journal.factory(), *BATCH)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "Cannot write" in capsys.readouterr().err and not journal.calls("load")


def test_a_disk_that_fills_holds_the_prop_and_starts_no_other_until_there_is_room(journal, monkeypatch):
    write_props, refusals, notices = batch.write_props, iter(range(2)), []

    def fill_up(*arguments, **options):
        if next(refusals, None) is None:
            return write_props(*arguments, **options)
        assert len(journal.calls("views")) == 1
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(batch, "write_props", fill_up)
    monkeypatch.setattr(Display, "__call__", lambda _, event, subject="": notices.append(event))
    assert run(journal.factory(), *BATCH) == 0
    assert len(mesh_colours("out")) == len(journal.calls("props")) == 3
    assert sum(isinstance(event, Notice) and "disk is full" in event.text for event in notices) == 1
