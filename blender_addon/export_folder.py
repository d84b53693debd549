# mypy: disable-error-code="arg-type, index"
"""Moves exported files into the artist's folder without losing anything that is there.

The scene remembers what each export wrote. Only such files are replaced or cleared away, and only while unchanged.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import bpy

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.file_layout import single_word

from . import export

RECEIPTS = "orbitmesh_exports"  # the scene's custom property, as JSON
FORMAT = 1

Receipts = dict[str, dict[str, str]]  # by an export's main file, the SHA-256 of each file that it wrote, by name


def export_props(
    context: bpy.types.Context,
    props: list[bpy.types.Object],
    folder: Path,
    suffix: str,
    engine: str | None,
    force: bool,
) -> int:
    """Returns the number of files. Nothing in the folder changes until all are written and none is in the way."""
    receipts = _read_receipts(context.scene)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder = folder.resolve()
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging:
            written: dict[str, list[Path]] = {}
            for number, prop in enumerate(props):
                own = Path(staging, str(number))
                own.mkdir()
                export.write(context, prop, own, suffix, engine)
                written[str(folder / (single_word(prop.name) + suffix))] = sorted(own.iterdir())
            files = [file for group in written.values() for file in group]
            _check_distinct(files)
            ours = _unchanged(folder, receipts)
            if not force:
                _check_free(folder, files, ours)
            receipts |= {main: {file.name: _digest(file) for file in group} for main, group in written.items()}
            for file in files:
                file.replace(folder / file.name)
        context.scene[RECEIPTS] = json.dumps({"format": FORMAT, "exports": receipts})
        for stale in ours - {path for path, _ in _listed(folder, receipts)}:
            stale.unlink()  # such as a level of detail that the prop no longer has
    except OSError as error:
        raise OrbitmeshError(f"Cannot export to {folder}: {error.strerror}.") from None
    return len(files)


def _read_receipts(scene: bpy.types.Scene) -> Receipts:
    try:
        stored = json.loads(scene[RECEIPTS])
        return {main: dict(files) for main, files in stored["exports"].items()} if stored["format"] == FORMAT else {}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _listed(folder: Path, receipts: Receipts) -> list[tuple[Path, str]]:
    here = [files for main, files in receipts.items() if Path(main).parent == folder]
    return [(folder / Path(name).name, digest) for files in here for name, digest in files.items()]


def _unchanged(folder: Path, receipts: Receipts) -> set[Path]:
    return {path for path, digest in _listed(folder, receipts) if path.is_file() and _digest(path) == digest}


def _check_distinct(files: list[Path]) -> None:
    names = [file.name.casefold() for file in files]  # as Windows and macOS compare them
    for file in files:
        if names.count(file.name.casefold()) > 1:
            raise OrbitmeshError(f"Two of the props would both write {file.name}. Rename one of them.")


def _check_free(folder: Path, files: list[Path], ours: set[Path]) -> None:
    for file in files:
        target = folder / file.name
        if target.exists() and target not in ours and not (target.is_file() and _digest(target) == _digest(file)):
            raise OrbitmeshError(
                f"{file.name} is already in that folder, and is not as this scene exported it. "
                "Choose another folder, rename the prop, or tick Replace Other Files."
            )
