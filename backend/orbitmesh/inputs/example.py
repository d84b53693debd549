"""The example that comes with orbitmesh. A wheel carries it inside the package; a checkout keeps it in examples/."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def example_picture() -> Path:
    return _find("example.png", "picture.png")


def example_orbit() -> Path:
    return _find("example_orbit", "orbit")


def _find(packaged: str, checked_out: str) -> Path:
    return _PACKAGE / packaged if (_PACKAGE / packaged).exists() else _PACKAGE.parents[1] / "examples" / checked_out
