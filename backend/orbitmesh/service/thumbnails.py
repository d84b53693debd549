"""The views as ordinary image files, for an artist to look at."""

import io
import math

import numpy as np
from PIL import Image

from ..inputs.picture import on_white

SHEET_COLUMNS = 7
SHEET_CELL_PX = 288
JPEG_QUALITY = 92


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def view_jpegs(rgba: np.ndarray) -> tuple[list[bytes], bytes]:
    """Each view on white, and a sheet of them all."""
    images = [Image.fromarray(on_white(view)) for view in rgba]
    shrink = math.ceil(images[0].width / SHEET_CELL_PX)
    cell = math.ceil(images[0].width / shrink)
    sheet = Image.new("RGB", (cell * SHEET_COLUMNS, cell * math.ceil(len(images) / SHEET_COLUMNS)), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, SHEET_COLUMNS)
        sheet.paste(image.reduce(shrink), (column * cell, row * cell))
    return list(map(_jpeg, images)), _jpeg(sheet)
