"""Pictures that are easily misread. Each kind has a stored file, and others drawn here."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import known_prop
from orbitmesh.inputs import doubts
from orbitmesh.inputs.framing import frame_with_detail
from orbitmesh.inputs.matte import matte_orbit
from orbitmesh.inputs.picture import decode_picture, on_white
from orbitmesh_protocol.errors import OrbitmeshError
from picture_variants import over, save

MISREAD = Path(__file__).parent / "data" / "misread"
PROP = decode_picture(known_prop.picture(300))


def stored(name):
    return decode_picture((MISREAD / name).read_bytes())


MUG = stored("inverted_alpha.png") ^ np.uint8([0, 0, 0, 255])


def cut(picture, segment=None):
    """The framed cut-out, and all that was said about it."""
    events = []
    framed, _ = frame_with_detail(decode_picture(save(picture)), 192, events.append, segment=segment)
    return framed, " ".join(event.text for event in events)


def overlap(picture, truth):
    first, second = cut(picture)[0][..., 3], cut(truth)[0][..., 3]
    return np.minimum(first, second).sum() / np.maximum(first, second).sum()


def holes(framed):
    return ndimage.label(framed[..., 3] < 128)[1] - 1


def jpeg(rgb):
    return decode_picture(save(rgb, "JPEG", quality=88))


def above(top, colour, alpha):
    layer = np.dstack([np.full((*alpha.shape, 3), colour), alpha]).astype(np.uint8)
    return np.array(Image.alpha_composite(Image.fromarray(layer), Image.fromarray(top)))


def blurred(rgba, sigma, shift=0):
    return ndimage.gaussian_filter(np.roll(rgba[..., 3], (shift, shift), (0, 1)).astype(float), sigma)


def black(rgba):
    return rgba * np.uint8([0, 0, 0, 1])


def on_card(rgba, card, margin, page, radius=24):
    rgb = over(rgba, card)
    face = np.zeros(rgb.shape[:2], np.uint8)
    face[radius:-radius, radius:-radius] = 1
    face = np.clip(radius + 0.5 - ndimage.distance_transform_edt(1 - face), 0, 1) if radius else face + 1
    layer = np.pad(np.dstack([rgb, 255 * face]).astype(np.uint8), (*margin, (0, 0)))
    return layer if page is None else over(layer, page)


def marked(rgba, text):
    rgba = np.pad(rgba, ((0, 60), (0, 60), (0, 0)))
    mark = cv2.putText(np.zeros(rgba.shape[:2], np.uint8), text, (230, 345), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    return above(rgba, 40, mark)


BARS, NONE, ROUND = ((0, 0), (90, 90)), ((0, 0), (0, 0)), ((30, 30), (30, 30))
ALONE = {  # a picture, and the object that it must give
    "shadow in alpha": lambda: (stored("shadow_in_alpha.png"), MUG),
    "drop shadow": lambda: (above(PROP, 0, 0.8 * blurred(PROP, 6, 14)), PROP),
    "hard shadow": lambda: (above(PROP, 10, 0.5 * blurred(PROP, 0, 14)), PROP),
    "black object's shadow": lambda: (above(black(MUG), 0, 0.6 * blurred(MUG, 6, 14)), MUG),
    "glow": lambda: (above(MUG, (255, 240, 120), blurred(MUG, 10)), MUG),
    "strong glow": lambda: (above(PROP, (90, 255, 255), np.minimum(1.8 * blurred(PROP, 8), 235)), PROP),
    "black bars": lambda: (stored("black_bars.png"), MUG),
    "thin bars": lambda: (jpeg(np.pad(over(PROP), ((20, 20), (0, 0), (0, 0)))), PROP),
    "bars round teal": lambda: (np.pad(over(PROP, (0, 110, 130)), (*BARS, (0, 0))), PROP),
    "rounded corners": lambda: (on_card(PROP, (255, 255, 255), NONE, (0, 0, 0)), PROP),
    "transparent corners": lambda: (on_card(MUG, (255, 255, 255), NONE, None), MUG),
    "card on a page": lambda: (on_card(MUG, (245, 245, 245), ROUND, (60, 60, 70)), MUG),
    "card on nothing": lambda: (on_card(PROP, (255, 255, 255), ROUND, None), PROP),
    "inverted": lambda: (stored("inverted_alpha.png"), MUG),
    "caption": lambda: (stored("corner_caption.png"), MUG),
    "caption in alpha": lambda: (marked(PROP, "prop 12"), PROP),
    "dot": lambda: (over(marked(PROP, "     .")), PROP),
    "tight": lambda: (stored("tight_mug.jpg"), MUG),
    "tight and lossless": lambda: (over(np.array(Image.fromarray(MUG).crop(Image.fromarray(MUG).getbbox()))), MUG),
}


@pytest.mark.parametrize("name", ALONE)
def test_the_object_comes_out_alone(name):
    assert overlap(*ALONE[name]()) > 0.96


@pytest.mark.parametrize("name", ["tight_mug.jpg", "black_bars.png", "corner_caption.png"])
def test_a_handle_is_open_without_asking_the_model(name):
    framed, said = cut(stored(name))
    assert holes(framed) == 1 and "BiRefNet" not in said


def test_a_shadow_catchers_floor_leaves_the_views():
    events, view = [], stored("catcher_view.png")
    (bare,) = matte_orbit(view[None], None, events.append)
    toy = view[..., :3].any(-1) & (view[..., 3] == 255)
    assert (bare[toy, 3] == 255).all() and not bare[~ndimage.binary_dilation(toy, iterations=2), 3].any()
    assert "shadow" in events[0].text


@pytest.mark.parametrize("kind", ["glass", "feathered", "feathered black", "enlarged"])
def test_translucency_that_belongs_to_the_object_stays(kind):
    pane = cv2.rectangle(np.zeros(MUG.shape[:2]), (30, 20), (140, 120), 110, -1)
    picture = {
        "glass": lambda: above(MUG, (170, 210, 230), pane),
        "feathered": lambda: np.dstack([np.full_like(PROP[..., :3], 180), blurred(PROP, 3)]).astype(np.uint8),
        "feathered black": lambda: np.dstack([0 * PROP[..., :3], blurred(PROP, 3)]).astype(np.uint8),
        "enlarged": lambda: np.array(Image.fromarray(PROP).resize((1800, 1800), Image.Resampling.BICUBIC)),
    }[kind]()
    assert np.array_equal(matte_orbit(picture[None], None)[0], picture)


def test_an_inverted_mask_over_erased_pixels_is_refused():
    picture = stored("inverted_alpha.png")
    with pytest.raises(OrbitmeshError, match="mask is inverted"):
        cut(picture * (picture[..., 3:] > 0))


def test_a_transparent_margin_round_a_photograph_is_pointed_out():
    photograph = np.random.default_rng(0).integers(0, 256, (90, 90, 4), np.uint8) | np.uint8([0, 0, 0, 255])
    assert "crop it off" in cut(np.pad(photograph, ((40, 40), (0, 0), (0, 0))))[1]


@pytest.mark.parametrize("sheet", [stored("three_view_sheet.png"), over(np.hstack([PROP, PROP[:, ::-1]]))])
def test_a_sheet_of_views_is_refused(sheet):
    with pytest.raises(OrbitmeshError, match="shows several"):
        cut(sheet)


def test_floating_parts_stay():
    picture = np.zeros((300, 300, 4), np.uint8)
    for centre, radius in [((150, 220), 55), ((150, 100), 45), ((150, 42), 6), ((150, 24), 5)]:
        cv2.circle(picture, centre, radius, (200, 40, 40, 255), -1)
    framed, said = cut(picture)
    assert ndimage.label(framed[..., 3] > 127)[1] == 4 and not said


def face(pupil_shift):
    picture = cv2.circle(np.full((256, 256, 3), 255, np.uint8), (128, 128), 90, (240, 170, 40), -1, cv2.LINE_AA)
    for x in (95, 161):
        cv2.circle(picture, (x, 105), 20, (255, 255, 255), -1, cv2.LINE_AA)
        cv2.circle(picture, (x + pupil_shift, 105), 9, (20, 20, 20), -1, cv2.LINE_AA)
    return picture


def snowman_in_a_hat():
    return cv2.rectangle(stored("outlined_snowman.png")[..., :3].copy(), (100, 15), (156, 58), (200, 30, 30), -1)


@pytest.mark.parametrize("picture", [stored("outlined_snowman.png"), snowman_in_a_hat(), face(0), jpeg(face(12))])
def test_white_within_ink_and_the_whites_of_eyes_are_solid(picture):
    framed, _ = cut(picture)
    assert holes(framed) == 0 and (framed[..., 3] > 127).mean() > 0.15


def on_a_floor():
    rgb = np.full((*MUG.shape[:2], 3), 255, np.uint8)
    rgb[190:] = 150, 120, 90
    return np.where(MUG[..., 3:] > 127, MUG[..., :3], rgb)


def grey_with_a_shadow():
    shadow = ndimage.gaussian_filter(cv2.ellipse(np.zeros((256, 256)), (116, 200), (70, 14), 0, 0, 360, 180, -1), 2.5)
    return over(above(black(MUG) + np.uint8([120, 120, 120, 0]), 0, shadow))


@pytest.mark.parametrize(
    ("picture", "doubt"),
    [
        (stored("contact_shadow.png"), doubts.SHADOW),
        (grey_with_a_shadow(), "shadow"),
        (stored("grille.jpg"), doubts.PATCHES),
        (on_a_floor(), doubts.CUT_OFF),
    ],
)
def test_the_model_decides_what_colour_cannot_and_without_it_the_doubt_is_named(picture, doubt):
    def segment(rgb, report):
        return cv2.circle(np.zeros(rgb.shape[:2], np.uint8), (120, 130), 25, 255, -1)

    framed, said = cut(picture, segment)
    assert doubt in said and (framed[..., 3] > 127).sum() == pytest.approx(np.pi / 4 * (0.79 * 192) ** 2, rel=0.15)
    said = cut(picture)[1]
    assert doubt in said and "check the cut-out" in said


def test_without_the_model_a_grille_is_open():
    assert holes(cut(stored("grille.jpg"))[0]) == 49


def test_a_targa_whose_alpha_is_all_zero_is_opaque():
    rgb = over(PROP)
    assert np.array_equal(decode_picture(save(np.dstack([rgb, 0 * rgb[..., 0]]), "TGA")), decode_picture(save(rgb)))


@pytest.mark.parametrize("opaque", [False, True])
def test_an_8_px_sprite_keeps_its_square_pixels(opaque):
    sprite = np.zeros((8, 8, 4), np.uint8)
    sprite[1:7, 3:5], sprite[2, 1:7] = (200, 40, 40, 255), (40, 40, 200, 255)
    framed, detailed = frame_with_detail(decode_picture(save(on_white(sprite))) if opaque else sprite, 64)
    width = cv2.boundingRect(framed[..., 3] // 128)[2]
    assert framed[..., 3].sum() / 255 == pytest.approx(16 * (width / 6) ** 2, rel=0.06) and detailed is None


def test_the_guess_by_colour_stands_if_the_model_sees_nothing():
    framed, said = cut(stored("grille.jpg"), lambda rgb, report: 0 * rgb[..., 0])
    assert holes(framed) == 49 and "found no object" in said


@pytest.mark.filterwarnings("error")
def test_any_scribble_gives_an_object_or_a_message():
    random, framed = np.random.default_rng(0), []
    colours = [(255, 255, 255), (0, 0, 0), (240, 240, 240), (200, 40, 40), (90, 90, 90)]
    for _ in range(300):
        shape = random.choice([1, 2, 7, 20, 33, 40, 90], 2)
        picture = np.zeros((*shape, 4), np.uint8)
        picture[:] = *colours[random.integers(5)], random.choice([0, 255, 255])
        for _ in range(random.integers(1, 6)):
            start, end = random.integers(-2, shape[::-1] + 2, (2, 2)).tolist()
            paint = *colours[random.integers(5)], int(random.choice([0, 30, 120, 255, 255, 255]))
            draw, thickness = [(cv2.rectangle, -1), (cv2.rectangle, 1), (cv2.line, 2)][random.integers(3)]
            draw(picture, start, end, paint, thickness)
        with suppress(OrbitmeshError):
            framed.append(frame_with_detail(picture, 64)[0])
    assert len(framed) > 150 and all(picture[..., 3].any() for picture in framed)
