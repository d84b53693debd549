"""References, skipped views and full-size pictures: given, stored and packed."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import known_prop
from orbitmesh.inputs.full_picture import attach_picture
from orbitmesh.inputs.packed_views import pack_views, unpack_views
from orbitmesh.inputs.picture import on_white
from orbitmesh.inputs.view_folder import check_views_folder
from orbitmesh.inputs.views import read_views, skip_views, write_views
from orbitmesh_protocol.errors import OrbitmeshError

VIEWS = known_prop.views(size=96)
FULL = known_prop.draw(VIEWS.camera_to_world[20], 288)
DIRECTED = replace(VIEWS, references=frozenset({9, 20}), skipped=frozenset({3, 4}), pictures={20: FULL})


def saved(path, pixels):
    Image.fromarray(np.ascontiguousarray(pixels)).save(path)
    return path


def paint(path):
    pixels = np.array(Image.open(path))
    middle = slice(len(pixels) * 7 // 16, len(pixels) * 9 // 16)
    pixels[middle, middle] = 0, 200, 0, 255
    saved(path, pixels)


def test_the_folder_and_the_pack_keep_flags_and_pictures(tmp_path):
    write_views(DIRECTED, tmp_path)
    for views in (read_views(tmp_path), unpack_views(pack_views(DIRECTED))):
        assert (views.references, views.skipped, list(views.pictures)) == ({9, 20}, {3, 4}, [20])
        assert np.array_equal(views.pictures[20], FULL) and np.array_equal(views.rgba, VIEWS.rgba)
    write_views(VIEWS, tmp_path)
    assert not list(tmp_path.glob("*full*")) and not read_views(tmp_path).pictures


def test_a_painted_view_becomes_a_reference_and_is_never_overwritten(tmp_path):
    write_views(VIEWS, tmp_path)
    saved(tmp_path / "05.png", np.where(VIEWS.rgba[5, ..., 3:] == 0, np.uint8([9, 9, 9, 0]), VIEWS.rgba[5]))
    paint(tmp_path / "07.png")
    painted = read_views(tmp_path)
    assert painted.references == {7}
    for overwrite in (lambda: check_views_folder(tmp_path), lambda: write_views(VIEWS, tmp_path)):
        with pytest.raises(OrbitmeshError, match=r"07\.png has been changed"):
            overwrite()
    write_views(painted, tmp_path)
    assert read_views(tmp_path).references == {7}


@pytest.mark.parametrize(("name", "pictures"), [("20.png", []), ("20_full.png", [20])])
def test_paint_on_either_size_of_a_view_counts(name, pictures, tmp_path):
    write_views(DIRECTED, tmp_path)
    paint(tmp_path / name)
    views = read_views(tmp_path)
    assert list(views.pictures) == pictures and views.rgba[20, 48, 48].tolist() == [0, 200, 0, 255]


def test_a_flag_that_is_not_true_or_false_is_refused(tmp_path):
    write_views(VIEWS, tmp_path)
    fields = json.loads((tmp_path / "transforms.json").read_text())
    fields["frames"][2]["skipped"] = "false"
    (tmp_path / "transforms.json").write_text(json.dumps(fields))
    with pytest.raises(OrbitmeshError, match=r"View 2 .* not true or false"):
        read_views(tmp_path)


def test_a_blank_view_can_be_skipped(tmp_path):
    write_views(replace(VIEWS, skipped=frozenset({1})), tmp_path)
    Image.new("RGBA", (96, 96)).save(tmp_path / "07.png")
    assert read_views(tmp_path, skip=[7]).skipped == {1, 7}


@pytest.mark.parametrize(
    ("numbers", "message"), [([21], "no view 21"), ([-1], "0 to 20"), ([20], "input view"), (range(18), "leaves 3")]
)
def test_impossible_skips_are_refused(numbers, message):
    with pytest.raises(OrbitmeshError, match=message):
        skip_views(VIEWS, numbers)


def test_a_picture_of_the_same_frame_is_kept_as_it_is(tmp_path):
    views = attach_picture(VIEWS, saved(tmp_path / "picture.png", FULL))
    assert np.array_equal(views.pictures[20], FULL)


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("margins", [((0, 0), (0, 0)), ((10, 31), (150, 3)), ((40, 0), (0, 40))])
def test_an_original_is_framed_to_match(margins, opaque, tmp_path):
    original = np.pad(FULL, (*margins, (0, 0)))
    views = attach_picture(VIEWS, saved(tmp_path / "original.png", on_white(original) if opaque else original))
    assert len(views.pictures[20]) >= 280
    found = np.array(Image.fromarray(views.pictures[20]).resize((288, 288)))
    assert np.minimum(found, FULL)[..., 3].sum() / np.maximum(found, FULL)[..., 3].sum() > 0.98
    assert np.abs(on_white(found).astype(int) - on_white(FULL))[FULL[..., 3] > 0].mean() < 4


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (known_prop.draw(VIEWS.camera_to_world[9], 288), "shows view 9"),
        (FULL[:, ::-1], "mirror image"),
        (FULL[::-1], "another outline"),
        (FULL[..., [2, 0, 1, 3]], "other colours"),
    ],
    ids=["side", "mirrored", "object", "colours"],
)
def test_a_picture_of_something_else_is_refused_by_its_cause(picture, cause, tmp_path):
    with pytest.raises(OrbitmeshError, match=cause):
        attach_picture(VIEWS, saved(tmp_path / "picture.png", picture))
