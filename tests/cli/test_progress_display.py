import io

import pytest
from rich.console import Console

from orbitmesh.cli import progress
from orbitmesh.cli.progress import Display
from orbitmesh.events import STAGES, Notice, Progress


def shown(events, terminal):
    """What the user sees when an event comes every two seconds."""
    now, file = 0, io.StringIO()
    console = Console(file=file, force_terminal=terminal, force_interactive=terminal, get_time=lambda: now, _environ={})
    with Display(console) as display:
        for event in events:
            now += 2
            assert display(event) is None  # True would cut the optimisation short
    return file.getvalue()


def test_a_terminal_gets_a_bar_with_the_time_left():
    text = shown([Progress("views", step, 50) for step in range(21)], terminal=True)
    assert "Drawing views" in text and "━" in text and "20/50" in text and "0:01:00 left" in text


def test_a_log_gets_a_few_plain_lines_with_the_time_left():
    lines = shown([Progress("views", step, 50) for step in range(51)], terminal=False).splitlines()
    assert lines[:2] == ["Drawing views: 0/50", "Drawing views: 8/50, 0:01:24 left"]
    assert lines[-1] == "Drawing views: 50/50" and len(lines) == 8


def test_downloads_count_bytes_and_notices_stay_as_written():
    text = shown([Progress("download", 0, 9_400_000_000), Notice("[red]a[/b] :smile:")], terminal=False)
    assert text == "Downloading weights: 0 bytes/9.4 GB\n[red]a[/b] :smile:\n"


@pytest.mark.parametrize("stage", [*STAGES, "batch"])
def test_every_stage_has_a_label_and_a_time_left(stage):
    line = shown([Progress(stage, step, 50) for step in range(9)], terminal=False).splitlines()[-1]
    assert line.startswith(progress.LABELS[stage]) and line.endswith("0:01:24 left")
