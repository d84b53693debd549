"""Keeps the views of a prop whose mesh stage did not finish."""

from itertools import count
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError

from ..render.viewset import ViewSet


def rescue_views(views: ViewSet, output: Path) -> str:
    """Writes the views to a new folder beside `output`, and returns a sentence that says where."""
    from ..inputs.views import write_views

    folders = (output.with_name(f"{output.stem}_views{number if number > 1 else ''}") for number in count(1))
    folder = next(folder for folder in folders if not folder.exists())
    try:
        write_views(views, folder)
    except (OrbitmeshError, OSError) as error:
        return f"The views could not be kept either: {error}"
    return f"The views are kept in {folder}, where `orbitmesh reconstruct` can take them up."
