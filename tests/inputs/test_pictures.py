import struct

import cv2
import numpy as np
import pytest
from PIL import Image

import known_prop
from orbitmesh.events import Notice
from orbitmesh.inputs.cutout import MAX_DETAIL_PX
from orbitmesh.inputs.framing import frame_picture, frame_with_detail
from orbitmesh.inputs.picture import decode_picture, on_white
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import DISTANCE, FOV_DEG, Orbit
from picture_variants import FAULTS, VARIANTS, clean_for, icc_profile, over, save, write_variant
from tiny_checkpoint import DATA

CLEAN = decode_picture(known_prop.picture(400))
LOSSLESS = {"wide.png", "tall.png", "touching the edge.png", "16-bit.png", "lossless.webp", "targa.tga", "tiff.tiff"}
LOSSLESS |= {"grey.png", "hidden colour.png", "faint stray pixel.png", "solid stray pixel.png", "srgb profile.png"}


def overlap(a, b):
    return np.minimum(a[..., 3], b[..., 3]).sum() / np.maximum(a[..., 3], b[..., 3]).sum()


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_framed_input(name, tmp_path):
    events = []
    framed = frame_picture(decode_picture(write_variant(name, CLEAN, tmp_path).read_bytes()), 128, events.append)
    expected = frame_picture(clean_for(name, CLEAN), 128)
    error = np.abs(on_white(framed).astype(int) - on_white(expected))
    assert not events
    if name in LOSSLESS:
        assert error.max() <= 1
    assert overlap(framed, expected) > 0.98
    assert error.mean() < 1.5
    assert np.median(error.max(-1)[expected[..., 3] == 255]) <= 2


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_picture_is_refused_by_its_cause(name, tmp_path):
    with pytest.raises(OrbitmeshError, match=FAULTS[name][1]):
        frame_picture(decode_picture(write_variant(name, CLEAN, tmp_path).read_bytes()), 128)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TGA", "TIFF", "BMP", "GIF"])
def test_damaged_bytes_give_pixels_or_a_message(kind):
    random, data = np.random.default_rng(0), save(over(CLEAN[::10, ::10]), kind)
    refused = 0
    for _ in range(40):
        damaged = bytearray(data[: random.integers(len(data) // 2, 2 * len(data))])
        damaged[random.integers(min(len(damaged), 200))] = random.integers(128)
        try:
            assert decode_picture(bytes(damaged)).shape[2] == 4
        except OrbitmeshError:
            refused += 1
    assert refused


def test_an_avif_that_its_decoder_rejects_gives_a_message():
    data = save(CLEAN, "AVIF")
    start = data.index(b"mdat") + 4
    with pytest.raises(OrbitmeshError, match="damaged"):
        decode_picture(data[:start] + bytes(len(data) - start))


def test_cmyk_follows_its_profile():
    """In this press's profile only the black ink shows, so cyan prints as paper."""
    ramp, lab = bytes(range(256)), bytes([255, 128, 128, 0, 128, 128]) * 8
    table = (
        b"mft1\0\0\0\0\4\3\2\0" + struct.pack(">9i", *np.eye(3, dtype=int).ravel() * 65536) + ramp * 4 + lab + ramp * 3
    )
    profile = icc_profile(b"CMYK", {b"A2B0": table, b"A2B1": table}, b"prtr", b"Lab ")
    image = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert decode_picture(save(image, "TIFF", icc_profile=profile)).min() > 250
    assert tuple(decode_picture(save(image, "TIFF"))[0, 0]) == (0, 255, 255, 255)


def test_framing_matches_upstream_at_its_ratio():
    golden = np.load(DATA / "golden_576.npz")
    framed = frame_picture(golden["rgba"], 576, ratio=float(golden["frame_ratio"]))
    assert np.abs(on_white(framed).astype(int) - golden["image"]).max() <= 1


@pytest.mark.parametrize("sides", [(1, 1, 1), (1, 1, 3), (3, 1, 1), (3, 3, 1), (2, 0.2, 3)])
def test_a_box_seen_face_on_stays_in_view_all_the_way_round(sides):
    width, depth, height = sides
    picture = np.pad(np.full((100 * height, 100 * width, 4), 255, np.uint8), ((9, 9), (9, 9), (0, 0)))
    span = max(cv2.boundingRect(frame_picture(picture, 256)[..., 3] // 128)[2:]) / 256
    assert 0.62 < span < 0.88
    tangent = np.tan(np.radians(FOV_DEG / 2))
    scale = span * tangent * DISTANCE / (max(width, height) + span * tangent * depth)
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1) * sides * scale
    for pose in Orbit.named("sine", 0).camera_to_world():
        seen = (corners - pose[:3, 3]) @ pose[:3, :3]
        assert np.abs(seen[:, :2] / seen[:, 2:]).max() < tangent


def test_a_small_object_in_a_large_picture_keeps_its_detail():
    picture = np.pad(CLEAN, ((2000, 100), (300, 2500), (0, 0)))
    framed = frame_picture(decode_picture(save(over(picture), "BMP")), 256)
    assert overlap(framed, frame_picture(CLEAN, 256)) > 0.99


@pytest.mark.parametrize("opaque", [False, True])
def test_a_large_picture_is_also_kept_in_its_own_pixels_and_the_same_frame(opaque):
    picture = np.zeros((1500, 1300, 4), np.uint8)
    cv2.ellipse(picture, (700, 720), (400, 650), 20, 0, 360, (200, 40, 40, 255), -1)
    picture[600:800, 600:800:2, :3] = 0  # lines that any scaling would blur
    view, detailed = frame_with_detail(decode_picture(save(over(picture), "BMP")) if opaque else picture, 128)
    assert cv2.boundingRect(detailed[..., 3] // 128)[2:] == pytest.approx(cv2.boundingRect(picture[..., 3])[2:], abs=3)
    assert np.count_nonzero((detailed == (0, 0, 0, 255)).all(-1)) == 200 * 100
    reduced = np.array(Image.fromarray(detailed).resize((128, 128), Image.Resampling.LANCZOS))
    assert np.abs(on_white(reduced).astype(int) - on_white(view)).max() <= 1


def test_a_picture_is_kept_no_larger_than_it_came_nor_past_the_limit():
    assert frame_with_detail(CLEAN, 576)[1] is None
    assert frame_with_detail(CLEAN.repeat(8, 0).repeat(8, 1), 64)[1].shape == (MAX_DETAIL_PX, MAX_DETAIL_PX, 4)


def busy():
    picture = np.random.default_rng(0).integers(0, 100, (120, 200, 3), np.uint8)
    picture[30:90, 120:150] = 250, 200, 0
    return decode_picture(save(picture))


def shadowed():
    shadow = cv2.GaussianBlur(cv2.ellipse(np.zeros((240, 240)), (120, 170), (70, 12), 0, 0, 360, 90, -1), (0, 0), 9)
    picture = np.dstack([255 - shadow] * 3).astype(np.uint8)
    picture[50:170, 90:150] = 250, 200, 0
    return decode_picture(save(picture))


def finds_yellow(rgb, report):
    return 255 * (rgb[..., 0] > rgb[..., 2] + 150.0).astype(np.uint8)


@pytest.mark.parametrize("picture", [busy, shadowed])
def test_birefnet_cuts_out_what_colour_cannot(picture):
    events = []
    framed = frame_with_detail(picture(), 128, events.append, segment=finds_yellow)[0]
    _, _, width, height = cv2.boundingRect(framed[..., 3] // 128)
    assert height / width == pytest.approx(2, abs=0.1)
    assert np.abs(framed[framed[..., 3] > 127][:, :3] - np.array([250, 200, 0])).mean() < 3
    assert ["BiRefNet" in event.text for event in events] == [True]


def test_without_birefnet_a_busy_picture_is_refused_and_a_shadow_is_announced():
    with pytest.raises(OrbitmeshError, match=r"BiRefNet.*remove the background yourself"):
        frame_picture(busy(), 128)
    events = []
    assert frame_picture(shadowed(), 128, events.append)[64, 64, 3] == 255
    assert isinstance(events[-1], Notice) and "check the cut-out" in events[-1].text
