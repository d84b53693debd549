"""More pictures, sheets, paintings, redraws, and the views that are marked."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import known_prop
from orbitmesh.events import Notice, Suspects, ignore
from orbitmesh.inputs.also import Also
from orbitmesh.inputs.framing import cutout_to_mend, subject_of, subjects_of
from orbitmesh.inputs.picture import decode_picture, encode_png, on_white
from orbitmesh.inputs.redraw import Redraw
from orbitmesh.inputs.references import add_pictures, frame_pictures, paint_views
from orbitmesh.inputs.suspects import find_suspects, mark_suspects
from orbitmesh.inputs.views import set_skipped, skip_views, views_from_frames
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import Orbit, camera_to_world

MISREAD = Path(__file__).parent / "data" / "misread"
VIEWS = known_prop.views(size=128)


def seen_from(azimuth_deg, size=128, elevation_deg=10):
    return known_prop.draw(camera_to_world([elevation_deg], [azimuth_deg])[0], size)


def unframed(rgba):
    return np.pad(rgba, ((5, 60), (90, 0), (0, 0)))


def also(azimuth_deg, rgba=None):
    return Also(encode_png(unframed(seen_from(azimuth_deg, 200) if rgba is None else rgba)), azimuth_deg)


def box(rgba):
    x, y, width, height = cv2.boundingRect(rgba[..., 3] // 128)
    return np.array([x, y, x + width, y + height])


def block(width, height, colour=(200, 60, 60)):
    return np.pad(np.full((height, width, 4), (*colour, 255), np.uint8), ((9, 9), (9, 9), (0, 0)))


def test_the_path_is_led_through_each_picture_and_is_left_alone_far_from_them():
    orbit = Orbit.named()
    led = orbit.through([(90, None), (-180, 0)])
    assert [(led.azimuths_deg[view], round(led.elevations_deg[view])) for view in (4, 9)] == [(90, 10), (180, 0)]
    assert led.elevations_deg[13:] == orbit.elevations_deg[13:]
    assert np.abs(np.diff(led.elevations_deg)).max() < 12


@pytest.mark.parametrize(("azimuths", "words"), [((180, 175), "view 9: the one at 180"), ((3,), "the first picture")])
def test_two_pictures_at_one_camera_are_named(azimuths, words):
    with pytest.raises(OrbitmeshError, match=f"Two pictures fall on one camera.*{words}"):
        add_pictures(VIEWS, [also(azimuth) for azimuth in azimuths])


@pytest.mark.parametrize("azimuth_deg", [90, 180, 250])
def test_a_picture_is_framed_as_the_views_would_show_it(azimuth_deg):
    events = []
    views = add_pictures(skip_views(VIEWS, [9]), [also(azimuth_deg)], events.append)
    (view,) = views.references
    assert np.allclose(views.camera_to_world[view], camera_to_world([10], [azimuth_deg])[0])
    assert np.abs(box(views.rgba[view]) - box(seen_from(azimuth_deg))).max() <= 1
    assert len(views.pictures[view]) == pytest.approx(200, abs=4) and view not in views.skipped
    assert events == [Notice(f"The picture for {azimuth_deg} degrees is view {view}.")]


def test_before_the_drawing_a_picture_is_framed_to_match_the_first():
    orbit, framed = frame_pictures(seen_from(0, 300), [also(90), also(180)], Orbit.named(), 128, ignore)
    true = known_prop.framed_like(on_white(framed[20].rgba), orbit)
    for view in (4, 9):
        wanted = box(np.dstack([true[view], 255 * (true[view].min(-1) < 160).astype(np.uint8)]))
        left, top, right, bottom = box(framed[view].rgba) - wanted
        assert max(abs(top), abs(bottom), abs(right - left)) <= 3  # its depth, and so its place sideways, is unknown


def test_a_side_wider_than_the_front_moves_every_picture_back():
    _, framed = frame_pictures(block(40, 60), [also(90, block(300, 60))], Orbit.named(), 128, ignore)
    front, side = box(framed[20].rgba), box(framed[4].rgba)
    assert side.min() > 4 and side.max() < 124 and front[3] - front[1] < 40


@pytest.mark.parametrize(
    ("picture", "words"), [(block(30, 150), "another outline"), (seen_from(0), "wrong side.*from 0 degrees")]
)
def test_a_picture_that_does_not_fit_is_named_with_the_cause(picture, words):
    with pytest.raises(OrbitmeshError, match=f"The picture for 180 degrees.*{words}"):
        add_pictures(VIEWS, [also(180, picture)])
    with pytest.raises(OrbitmeshError, match=f"The picture for 180 degrees.*{words}"):
        frame_pictures(seen_from(0), [also(180, picture)], Orbit.named(), 128, ignore)


def test_the_front_may_stand_for_the_back_of_a_symmetric_object_and_is_remarked_on():
    events = []
    _, framed = frame_pictures(block(60, 80), [also(180, block(60, 80))], Orbit.named(), 64, events.append)
    assert 9 in framed and any("wrong side" in event.text for event in events)


def test_views_with_another_tools_cameras_take_no_picture_and_no_redraw():
    poses = VIEWS.camera_to_world.copy()
    poses[:, :3, 3] *= 2
    for change in (lambda views: add_pictures(views, [also(180)]), lambda views: Redraw.of(views, [3], ignore)):
        with pytest.raises(OrbitmeshError, match="another tool's"):
            change(replace(VIEWS, camera_to_world=poses))


@pytest.mark.parametrize("azimuths", [(0, 90, 180), (0, 270, 180), (0, 180, 90), (0, 90, 180, 270)])
def test_a_sheet_is_split_and_its_side_is_told_by_its_colours(azimuths):
    events = []
    subjects = subjects_of(np.hstack([seen_from(azimuth, elevation_deg=0) for azimuth in azimuths]), events.append)
    assert set(subjects) == set(azimuths) and "Split the sheet" in events[-1].text
    for azimuth, subject in subjects.items():
        assert np.array_equal(subject.rgba, subject_of(seen_from(azimuth, elevation_deg=0), ignore).rgba)


def test_a_sheet_on_white_is_split():
    sheet = decode_picture((MISREAD / "three_view_sheet.png").read_bytes())
    orbit, framed = frame_pictures(sheet, [], Orbit.named(), 128, ignore)
    assert {orbit.azimuths_deg[view] for view in framed} == {0, 90, 180}
    heights = [np.ptp(box(each.rgba)[1::2]) for each in framed.values()]
    assert heights == pytest.approx([heights[0]] * 3, rel=0.05)


@pytest.mark.parametrize(
    "parts",
    [
        [block(60, 80)] * 2,
        [block(60, 80), block(60, 80), block(20, 80), block(90, 80), block(60, 80)],
        [block(60, 80, colour) for colour in ((200, 0, 0), (0, 200, 0), (0, 0, 200))],
    ],
)
def test_several_objects_are_not_taken_for_a_sheet(parts):
    with pytest.raises(OrbitmeshError, match="several objects"):
        subjects_of(np.hstack(parts), ignore)


def test_a_mended_cutout_keeps_what_would_otherwise_be_left_out():
    mended = np.pad(block(100, 100), ((0, 0), (0, 100), (0, 0)))
    mended[50:58, 190:198] = (0, 0, 200, 255)
    mended[40:60, 40:60, 3] = 90
    assert subject_of(mended, ignore).rgba.shape[1] == 100
    assert np.array_equal(subject_of(mended, ignore, as_is=True).rgba, mended[9:109, 9:198])
    with pytest.raises(OrbitmeshError, match="no transparency"):
        subject_of(np.dstack([on_white(mended), np.full(mended.shape[:2], 255, np.uint8)]), ignore, as_is=True)


@pytest.mark.parametrize("margin", [40, 1200])
def test_what_the_cutout_left_out_comes_back_in_its_own_colour_when_the_mask_is_painted(margin):
    picture = np.full((300 + 2 * margin, 400 + 2 * margin, 4), 255, np.uint8)
    picture[margin:, margin:][:300, :300, :3] = (200, 60, 60)
    picture[margin:, margin:][140:160, 350:370, :3] = (0, 0, 200)
    cutout = cutout_to_mend(picture, ignore)
    mark = (cutout[..., :3] == (0, 0, 200)).all(-1)
    assert mark.sum() == 400 and not cutout[mark, 3].any()
    left, top = box(cutout)[:2]
    assert mark[top + 150, left + 360]
    cutout[mark, 3] = 255
    assert subjects_of(cutout, ignore, as_is=True)[0].rgba.shape[1] == pytest.approx(370, abs=2)


def test_a_matted_view_keeps_the_frames_colours_where_it_is_clear():
    frames = known_prop.frames(Orbit.named(), 64)
    rgba = views_from_frames(frames, Orbit.named()).rgba
    clear = rgba[..., 3] == 0
    assert clear.any() and np.array_equal(rgba[clear, :3], frames[clear])


def test_a_mended_sheet_is_still_split():
    sheet = cutout_to_mend(decode_picture((MISREAD / "three_view_sheet.png").read_bytes()), ignore)
    assert set(subjects_of(sheet, ignore, as_is=True)) == {0, 90, 180}


def test_a_painting_takes_its_views_place_exactly_and_a_larger_one_is_kept_too():
    painting, large = VIEWS.rgba[7].copy(), np.array(Image.fromarray(VIEWS.rgba[8]).resize((256, 256)))
    painting[60:70, 60:70] = (0, 200, 0, 255)
    views = paint_views(skip_views(VIEWS, [7]), {7: encode_png(painting), 8: encode_png(on_white(large))})
    assert np.array_equal(views.rgba[7], painting) and views.references == {7, 8} and not views.skipped
    assert set(views.pictures) == {8} and np.abs(box(views.rgba[8]) - box(VIEWS.rgba[8])).max() <= 1
    for view, picture, words in [(21, painting, "no view 21"), (7, painting[1:], "not square")]:
        with pytest.raises(OrbitmeshError, match=words):
            paint_views(VIEWS, {view: encode_png(picture)})


def test_a_view_that_was_read_while_skipped_is_matted_when_it_comes_back():
    rgba = VIEWS.rgba.copy()
    rgba[7, ..., :3], rgba[7, ..., 3] = on_white(rgba[7]), 255
    views = set_skipped(replace(VIEWS, rgba=rgba, skipped=frozenset({7, 8})), [8])
    assert views.skipped == {8} and np.abs(box(views.rgba[7]) - box(VIEWS.rgba[7])).max() <= 1


def test_a_redraw_keeps_references_holds_no_skipped_view_and_draws_new_noise_each_time():
    events, views = [], replace(VIEWS, references=frozenset({9}), skipped=frozenset({2, 8}))
    redraw = Redraw.of(views, range(8, 11), events.append)
    assert redraw.numbers == [8, 10] and "kept, not redrawn: 9" in events[0].text
    assert set(range(20)) - set(redraw.held()) == {2, 8, 10}
    again = redraw.with_frames(np.roll(on_white(VIEWS.rgba), 1, 1), ignore)
    assert again.skipped == {2}
    assert len({0, redraw.seed(0), redraw.seed(1), Redraw.of(again, [8, 10], ignore).seed(0)}) == 4
    with pytest.raises(OrbitmeshError, match="Nothing is left to redraw"):
        Redraw.of(views, [9, 20], ignore)


RUINS = {
    "recoloured": lambda view: view[..., [2, 1, 0, 3]],
    "bitten": lambda view: view * (np.arange(128) > 60)[:, None, None],
    "moved": lambda view: np.roll(view, 12, 1),
    "blank": np.zeros_like,
}


@pytest.mark.parametrize("ruin", RUINS)
@pytest.mark.parametrize("numbers", [(7, 8), (2, 15)])
def test_two_ruined_views_are_the_ones_marked_until_they_are_skipped(ruin, numbers):
    rgba = VIEWS.rgba.copy()
    rgba[list(numbers)] = [RUINS[ruin](rgba[view]) for view in numbers]
    views, events = replace(VIEWS, rgba=rgba), []
    mark_suspects(views, events.append)
    assert sorted(events[0].views) == list(numbers) and "agree least" in events[1].text
    assert find_suspects(skip_views(views, numbers)) == ()
    assert find_suspects(replace(views, references=frozenset(numbers))) == ()


@pytest.mark.parametrize("views", [VIEWS, VIEWS.subset([3, 8, 14, 20]), replace(VIEWS, rgba=VIEWS.rgba * 0)])
def test_nothing_is_marked_where_no_view_stands_out(views):
    events = []
    mark_suspects(views, events.append)
    assert events == [Suspects(())]
