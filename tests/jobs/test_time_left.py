import pytest

from orbitmesh.events import Progress
from orbitmesh.jobs.time_left import TimeLeft, timed_stages

PACE = {"views": 2.0, "coarse": 0.1, "fine": 0.5, "asset": 0.3}  # seconds for each of ten steps


def follow(earlier):
    """Plays a job, and returns its follower with (estimate, truth, fraction) at each step."""
    now, seen = [0.0], []
    follower = TimeLeft(timed_stages(True, True, True), earlier, lambda: now[0])
    for stage, pace in PACE.items():
        for step in range(11):
            now[0] += pace * bool(step)
            follower.update(Progress(stage, step, 10))
            seen.append((follower.seconds(), 10 * sum(PACE.values()) - now[0], follower.fraction))
    return follower, seen


def test_a_first_job_gets_an_estimate_once_it_has_a_pace():
    _, seen = follow(None)
    estimates, truths, fractions = zip(*seen, strict=True)
    assert estimates[0] is None and None not in estimates[1:]
    assert estimates[-5:] == pytest.approx(truths[-5:], abs=1e-9)
    assert list(fractions) == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)


def test_a_second_job_is_right_from_its_start():
    estimates, truths, _ = zip(*follow(follow(None)[0].durations)[1], strict=True)
    assert estimates == pytest.approx(truths, abs=1e-9)


def test_a_download_has_its_own_time_left():
    now = [0.0]
    follower = TimeLeft(("views",), clock=lambda: now[0])
    follower.update(Progress("download", 400, 1000))  # resumed
    now[0] = 10
    follower.update(Progress("download", 500, 1000))
    assert (follower.seconds(), follower.fraction) == (pytest.approx(50), 0)
