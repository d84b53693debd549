"""An output folder's record of which picture each prop came from, and with what settings."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain, count
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError

from ..inputs.picture import read_file
from ..runtime.files import replacing

FORMAT = 1
FOLDER = ".orbitmesh"
LOD = re.compile(r"_lod\d$", re.IGNORECASE)


@dataclass(frozen=True)
class _Entry:
    picture: str  # its absolute path
    digest: str  # of its bytes
    fingerprint: str | None  # of its bytes and the settings; None while the prop is being written


def _place(picture: Path) -> str:
    return str(picture.parent.resolve() / picture.name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Ledger:
    def __init__(self, output: Path) -> None:
        self._output, self._folder = output, output / FOLDER
        self._path = self._folder / "batch.json"
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}  # by prop name
        if not self._path.exists():
            return
        remedy = f"Delete {self._folder} to make every prop again beside the old ones, or choose another output folder."
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] != FORMAT:
                raise OrbitmeshError(f"{self._path} was written by another version of orbitmesh. {remedy}")
            for name, entry in stored["props"].items():
                if Path(name).name != name:
                    raise ValueError(name)
                self._entries[name] = _Entry(str(entry["picture"]), entry["digest"], entry["fingerprint"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise OrbitmeshError(f"{self._path} is damaged. {remedy}") from None

    def names(self, pictures: list[Path]) -> list[str]:
        """A prop name for each picture: the one it had before, or else one that nothing else answers to.

        Names differ even where the file system ignores case, and none looks like another prop's LOD. A mesh that
        is in the folder but not in the record is someone's own work, so its name is avoided too.
        """
        owned = self._earlier_names(pictures)
        present = (LOD.sub("", file.stem) for file in self._output.glob("*.[gG][lL][bB]"))
        taken = {name.casefold() for name in chain(self._entries, present)}
        stems = Counter(picture.stem.casefold() for picture in pictures)
        for picture in pictures:
            if picture in owned:
                continue
            stem, extension = picture.stem, picture.suffix[1:]
            plain = stems[stem.casefold()] == 1 and not LOD.search(stem)
            choices = chain([stem] * plain, [f"{stem}_{extension}"], (f"{stem}_{extension}_{n}" for n in count(2)))
            owned[picture] = next(name for name in choices if name.casefold() not in taken)
            taken.add(owned[picture].casefold())
        return [owned[picture] for picture in pictures]

    def _earlier_names(self, pictures: list[Path]) -> dict[Path, str]:
        """A picture is known by its place or, once moved, by its file name and bytes. A namesake is another picture."""
        by_place = {entry.picture: name for name, entry in self._entries.items()}
        owned = {picture: name for picture in pictures if (name := by_place.pop(_place(picture), None))}
        unclaimed = {(Path(place).name, self._entries[name].digest): name for place, name in by_place.items()}
        for picture in pictures:
            if unclaimed and picture not in owned:
                with suppress(KeyError, OrbitmeshError, OSError):  # an unreadable picture fails when its turn comes
                    owned[picture] = unclaimed.pop((picture.name, _digest(read_file(picture))))
        return owned

    def fingerprint(self, name: str) -> str | None:
        return self._entries[name].fingerprint if name in self._entries else None

    def portrait(self, name: str) -> Path:
        return self._folder / f"{name}.png"

    def record(self, name: str, picture: Path, data: bytes, fingerprint: str | None) -> None:
        with self._lock:
            self._entries[name] = _Entry(_place(picture), _digest(data), fingerprint)
            props = {name: asdict(entry) for name, entry in self._entries.items()}
            with replacing(self._path) as temporary:
                temporary.write_text(json.dumps({"format": FORMAT, "props": props}, indent=1))
