"""An output folder's record of which picture each prop came from, and with what settings. Each prop has a file."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from ..inputs.picture import read_file
from ..runtime.files import RECORDS, replacing, unwritable
from . import format1

FORMAT = 2
COMPANION = re.compile(r"_(lod\d|collision)$", re.IGNORECASE)  # how the name of a prop's other mesh ends


@dataclass(frozen=True)
class Entry:
    picture: str  # its absolute path
    digest: str  # of its bytes
    settings: dict[str, Any] | None = None  # from `Recipe.settings`, once the prop is whole and has had its full time
    fingerprint: str | None = None  # what format 1 kept instead


def _place(picture: Path) -> str:
    return str(picture.parent.resolve() / picture.name)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def open_record(output: Path, report: Report) -> Iterator["Record"]:
    """One batch at a time holds a folder's record, and the next waits for it."""
    lock = FileLock(output / RECORDS / "batch.lock")
    try:
        (output / RECORDS).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            report(Notice(f"Waiting for another batch that is writing to {output}."))
            lock.acquire()
    except OSError as error:
        raise unwritable(output, error) from error
    try:
        yield Record(output)
    finally:
        lock.release()


class Record:
    def __init__(self, output: Path) -> None:
        self._output, self._folder = output, output / RECORDS
        self._header = self._folder / "batch.json"
        self.entries: dict[str, Entry] = {}  # by prop name
        if not self._header.exists():
            return
        remedy = f"Delete {self._folder} to make every prop again beside the old ones, or choose another output folder."
        file = self._header
        try:
            header = json.loads(file.read_bytes())
            if header["format"] == 1:
                self._migrate(header["props"])
            elif header["format"] != FORMAT:
                raise OrbitmeshError(f"{file} was written by another version of orbitmesh. {remedy}")
            for file in (self._folder / "props").glob("*.json"):
                if not file.name.startswith((".partial-", "._")):  # a write that was cut short; macOS's attributes
                    self.entries[file.stem] = _entry(json.loads(file.read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise OrbitmeshError(f"{file} is damaged. {remedy}") from None

    def names(self, pictures: list[Path]) -> list[str]:
        """A prop name for each picture: the one it had before, or else one that nothing else answers to.

        Names differ even where the file system ignores case, and none looks like another prop's LOD. A mesh that
        is in the folder but not in the record is someone's own work, so its name is avoided too.
        """
        owned = self._earlier_names(pictures)
        present = (COMPANION.sub("", file.stem) for file in self._output.glob("*.[gG][lL][bB]"))
        taken = {name.casefold() for name in chain(self.entries, present)}
        stems = Counter(picture.stem.casefold() for picture in pictures)
        for picture in pictures:
            if picture in owned:
                continue
            stem, extension = picture.stem, picture.suffix[1:]
            plain = stems[stem.casefold()] == 1 and not COMPANION.search(stem)
            choices = chain([stem] * plain, [f"{stem}_{extension}"], (f"{stem}_{extension}_{n}" for n in count(2)))
            owned[picture] = next(name for name in choices if name.casefold() not in taken)
            taken.add(owned[picture].casefold())
        return [owned[picture] for picture in pictures]

    def _earlier_names(self, pictures: list[Path]) -> dict[Path, str]:
        """A picture is known by its place or, once moved, by its file name and bytes. A namesake is another picture."""
        by_place = {entry.picture: name for name, entry in self.entries.items()}
        owned = {picture: name for picture in pictures if (name := by_place.pop(_place(picture), None))}
        unclaimed = {(Path(place).name, self.entries[name].digest): name for place, name in by_place.items()}
        for picture in pictures:
            if unclaimed and picture not in owned:
                with suppress(KeyError, OrbitmeshError, OSError):  # an unreadable picture fails when its turn comes
                    owned[picture] = unclaimed.pop((picture.name, digest(read_file(picture))))
        return owned

    def mesh(self, name: str) -> Path:
        return self._output / f"{name}.glb"

    def portrait(self, name: str) -> Path:
        return self._folder / f"{name}.png"

    def enter(self, name: str, picture: Path, picture_digest: str, settings: dict[str, Any] | None) -> None:
        if not self._header.exists():
            _write_json(self._header, {"format": FORMAT})
        self._write(name, Entry(_place(picture), picture_digest, settings))

    def _write(self, name: str, entry: Entry) -> None:
        _write_json(self._folder / "props" / f"{name}.json", asdict(entry))
        self.entries[name] = entry

    def _migrate(self, props: dict[str, dict[str, Any]]) -> None:
        """The header changes last, so a migration that is cut short is simply done again."""
        entries = {name: _entry(fields) for name, fields in props.items()}
        if any(Path(name).name != name for name in entries):
            raise ValueError
        for name, entry in entries.items():
            format1.adopt_prop(self.mesh(name), self.portrait(name))
            self._write(name, entry)
        format1.adopt_sheet(self._output)
        _write_json(self._header, {"format": FORMAT})


def _entry(fields: dict[str, Any]) -> Entry:
    settings = fields.get("settings")
    return Entry(str(fields["picture"]), fields["digest"], settings and dict(settings), fields["fingerprint"])


def _write_json(path: Path, fields: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(fields))
