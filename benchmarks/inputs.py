"""Times reading view sets, and scores the matte against any that has true alpha.

python benchmarks/inputs.py VIEWS...
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
from PIL import Image

from orbitmesh.inputs.elevation import fit_static_orbit
from orbitmesh.inputs.matte import matte_orbit
from orbitmesh.inputs.picture import on_white
from orbitmesh.inputs.views import read_views


def as_jpeg(frame: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=80)
    return np.asarray(Image.open(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("views", nargs="+", type=Path)
    print("| Views | Read (s) | Matte (s) | Fit (s) | Elevation | Alpha IoU, on white as JPEG |\n" + "|---" * 6 + "|")
    for path in parser.parse_args().views:
        started = time.perf_counter()
        views = read_views(path)
        read = time.perf_counter()
        fit = fit_static_orbit(views.rgba, views.fov_deg)
        fitted = time.perf_counter()
        frames = np.stack([as_jpeg(on_white(frame)) for frame in views.rgba])
        ready = time.perf_counter()
        alpha = matte_orbit(frames, views.camera_to_world, fov_deg=views.fov_deg)[..., 3]
        seconds = read - started, time.perf_counter() - ready, fitted - read
        overlap = np.minimum(alpha, views.rgba[..., 3]).sum() / np.maximum(alpha, views.rgba[..., 3]).sum()
        elevation = fit.elevation_deg if fit.is_static else "not static"
        print(f"| {path.name} |", *(f"{value:.2f} |" for value in seconds), f"{elevation} | {overlap:.4f} |")


if __name__ == "__main__":
    main()
