import os
from pathlib import Path

import bpy
import numpy as np
import pytest
from extension import add_image_empty, generate, part, pump, runtime, settings, settle

from orbitmesh_protocol.errors import OrbitmeshError


def load(path):
    return bpy.data.images.load(str(path))


def sent(image):
    return part("reference_image").picture_bytes(image)


def thumbnail(image):
    return part("thumbnails").image_pixels(image)


def keep(name, image):
    """The test outside Blender frames these with the backend's own code, and compares them with the clean picture."""
    (Path(os.environ["SENT"]) / name).write_bytes(sent(image))


def pixels_of(image):
    pixels = np.empty(len(image.pixels), np.float32)
    image.pixels.foreach_get(pixels)
    return pixels.reshape(-1, 4)


def paint_nothing(image):
    image.pixels.foreach_set(pixels_of(image).ravel())
    assert image.is_dirty
    return image


def test_files_as_artists_save_them_travel_untouched(pictures):
    files = sorted((pictures / "variants").iterdir())
    assert files == part("reference_image").pictures_in(pictures / "variants")
    for file in files:
        assert sent(load(file)) == file.read_bytes(), file.name
        assert thumbnail(load(file))[..., :3].std() > 0.05, file.name


def test_packed_and_relative_files_travel_untouched(pictures, tmp_path):
    data = (pictures / "known.png").read_bytes()
    (tmp_path / "near.png").write_bytes(data)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    relative, packed = load("//near.png"), load(tmp_path / "near.png")
    packed.pack()
    assert sent(relative) == data
    (tmp_path / "near.png").unlink()
    assert sent(packed) == data
    with pytest.raises(OrbitmeshError, match=r"near\.png cannot be read"):
        sent(relative)


def test_pictures_that_only_blender_holds_keep_their_colours(pictures, tmp_path):
    bpy.context.scene.view_settings.view_transform, bpy.context.scene.view_settings.exposure = "AgX", 2
    known = load(pictures / "known.png")
    rgba = pixels_of(known)
    painted = bpy.data.images.new("Painted", *known.size, alpha=True)
    painted.pixels.foreach_set(rgba.ravel())
    keep("painted", painted)

    deep = bpy.data.images.new("Float", *known.size, alpha=True, float_buffer=True)
    linear = np.where(rgba[:, :3] < 0.04045, rgba[:, :3] / 12.92, ((rgba[:, :3] + 0.055) / 1.055) ** 2.4)
    deep.pixels.foreach_set(np.c_[linear * rgba[:, 3:], rgba[:, 3]].astype(np.float32).ravel())
    keep("float", deep)
    output = bpy.context.scene.render.image_settings
    output.file_format, output.color_mode = "OPEN_EXR", "RGBA"
    deep.save_render(str(tmp_path / "deep.exr"))
    exr = load(tmp_path / "deep.exr")
    keep("exr", exr)
    assert part("reference_image").file_bytes(tmp_path / "deep.exr") == sent(exr)
    assert np.abs((thumbnail(exr) - thumbnail(known)) * thumbnail(known)[..., 3:]).max() < 0.01
    keep("painted 16-bit", paint_nothing(load(pictures / "deep.png")))
    keep("painted phone photo", paint_nothing(load(pictures / "turned 6.jpg")))
    assert painted.is_dirty and len(bpy.data.images) == 6


def test_formats_that_only_blender_reads_are_converted(pictures):
    for file in part("reference_image").pictures_in(pictures / "converted"):
        assert sent(load(file)).startswith(b"\x89PNG"), file.name
        keep(file.name, load(file))


def test_undo_never_leaves_the_panel_holding_a_freed_picture(pictures):
    runtime()
    tick, empty = part("timer").tick, add_image_empty(load(pictures / "known.png"))
    tick()
    bpy.ops.ed.undo_push(message="Something Else")
    empty.data = load(pictures / "deep.png")
    bpy.ops.ed.undo_push(message="Open Image")
    tick()
    assert settings().image.name == "deep.png"
    while "deep.png" in bpy.data.images:
        bpy.ops.ed.undo()
        assert settings().image in bpy.data.images[:]
        tick()
    assert settings().image.name == "known.png" and bpy.ops.ed.redo.poll()


def test_unsaved_paint_wins_over_the_file(pictures):
    image = load(pictures / "known.png")
    image.pixels[:4] = (1, 0, 1, 1)
    assert tuple(part("thumbnails").file_pixels(sent(image))[0, 0]) == (1, 0, 1, 1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_phone_photo_has_an_upright_thumbnail(pictures, orientation):
    upright, turned = (thumbnail(load(pictures / f"turned {number}.jpg")) for number in (1, orientation))
    assert np.abs(turned - upright).mean() < 0.01 < np.abs(upright[:, ::-1] - upright).mean()


def test_an_image_without_pixels_is_refused():
    image = bpy.data.images.new("Gone", 4, 4)
    image.source, image.filepath = "SEQUENCE", "//nowhere.png"
    with pytest.raises(OrbitmeshError, match="Save it as a PNG"):
        sent(image)


def test_opening_with_no_file_chosen_is_refused(pictures):
    with pytest.raises(RuntimeError, match="holds no views"):
        bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "converted"))
    assert not bpy.data.images


def test_the_selected_image_empty_is_the_picture_and_gets_an_icon(light, pictures):
    image = load(pictures / "turned 6.jpg")
    add_image_empty(image)
    entry = settle(generate(views_only=True))
    assert entry.job.spec.picture.size == (pictures / "turned 6.jpg").stat().st_size
    bpy.ops.orbitmesh.add_orbit()
    part("timer").tick()
    assert settings().image == image

    thumbnails = runtime().thumbnails
    thumbnails.forget_wanted()
    thumbnails._icons.clear()
    thumbnails.of_image(image)
    thumbnails.of_blob(runtime().backend.client, entry.id, entry.job.cutout)
    thumbnails.of_blob(runtime().backend.client, entry.id, entry.job.sheet, part("thumbnails").mosaic_pixels)
    pump(lambda: not thumbnails._wanted)
    picture, cutout, mosaic = (tuple(icon.image_size) for icon in thumbnails._icons.values())
    assert (picture, cutout) == ((160, 128), (64, 64)) and mosaic[0] == mosaic[1] > 100
