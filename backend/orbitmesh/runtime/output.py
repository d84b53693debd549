"""An output and its companion files. Only the one that the user named, and our own unchanged ones, are replaced."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError

from .files import LEAST_ROOM_BYTES, RECORDS, check_writable, move_all, remove_record, replacing, unwritable
from .signals import uninterrupted

FORMAT = 1

Digests = dict[str, list[str]]  # by file name, each SHA-256 that the file may have as we left it


@dataclass(frozen=True)
class Output:
    """`path` and its companions, all in one folder. A `path` that is not `named` was our choice, not the user's."""

    path: Path
    named: bool = True

    def check(self, files: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
        """Refuses, before the long work, what `write` would refuse after it, and any change to one of `inputs`."""
        check_writable(self.path, LEAST_ROOM_BYTES)
        sources = [source for source in inputs if source.exists()]
        for file in self._to_replace(files):
            if file.exists() and any(map(file.samefile, sources)):
                raise OrbitmeshError(f"Writing {self.path} would replace the input {file}. Choose another output name.")

    def write(self, files: Mapping[Path, bytes]) -> None:
        """Puts `files` in the place of all that the last write left, or fails and changes nothing."""
        old = self._to_replace(files)
        before = self._written()
        after = {file.name: [hashlib.sha256(data).hexdigest()] for file, data in files.items()}
        alone = {*old, *files} == {self.path}
        if alone and self.named:  # needs no record, so the folder stays free of ours
            with replacing(self.path) as partial:
                partial.write_bytes(files[self.path])
            return remove_record(self._record)
        with uninterrupted():
            # Should the process be killed, the next run knows the files of both sets for its own.
            self._remember({name: before.get(name, []) + after.get(name, []) for name in before | after})
            try:
                self._swap(old, files)
            except OrbitmeshError:
                with suppress(OrbitmeshError):
                    self._remember(before)
                raise
            with suppress(OrbitmeshError):
                self._remember({} if self.named and len(files) == 1 else after)

    def files(self) -> list[Path]:
        """Those that the record says were written."""
        return [self.path.with_name(name) for name in self._written()]

    def adopt(self, files: Mapping[Path, bool]) -> None:
        """Records that we wrote these files, and for each whether it is still as we left it."""
        self._remember({file.name: [_digest(file)] if unchanged else [] for file, unchanged in files.items()})

    @property
    def _record(self) -> Path:
        return self.path.parent / RECORDS / "written" / f"{self.path.name}.json"

    def _written(self) -> Digests:
        """A record that cannot be read vouches for nothing."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(self._record.read_bytes())
            if stored["format"] == FORMAT:
                files = stored["files"].items()
                return {name: list(digests) for name, digests in files if self.path.with_name(name).name == name}
        return {}

    def _remember(self, digests: Digests) -> None:
        if not digests:
            return remove_record(self._record)
        with replacing(self._record) as partial:
            partial.write_text(json.dumps({"format": FORMAT, "files": digests}, indent=1))

    def _to_replace(self, files: Iterable[Path]) -> list[Path]:
        """The existing files that would go, `path` first. Refuses if one of them is not ours to replace."""
        written = self._written()
        wanted = dict.fromkeys([self.path, *files, *self.files()])
        existing = [file for file in wanted if file.exists() or file.is_symlink()]
        for file in existing:
            if file.is_dir():
                raise OrbitmeshError(f"Cannot write {file}: it is a folder.")
            if (self.named and file == self.path) or (file.is_file() and _digest(file) in written.get(file.name, ())):
                continue
            fault = "has changed since orbitmesh wrote it" if file.name in written else "is not recorded as ours"
            raise OrbitmeshError(
                f"{file} is in the way{f' of {self.path.name}' * (file != self.path)}, and {fault}. "
                "Move or delete it, or choose another output."
            )
        return existing

    def _swap(self, old: list[Path], files: Mapping[Path, bytes]) -> None:
        """All the old files leave before a new one comes, and `path` comes last, so the folder never holds a mix."""
        # Not from mkdtemp, whose owner-only rights the files would keep on Windows.
        staging = self.path.parent / RECORDS / f"swap-{secrets.token_hex(6)}"
        new, retired = staging / "new", staging / "old"
        try:
            try:
                new.mkdir(parents=True)
                retired.mkdir()
                for file, data in files.items():
                    (new / file.name).write_bytes(data)
                arrivals = sorted(files, key=lambda file: file == self.path)
                move_all([(file, retired / file.name) for file in old] + [(new / file.name, file) for file in arrivals])
                shutil.rmtree(retired, ignore_errors=True)
            finally:
                if not any(retired.glob("*")):  # if even putting them back failed, the old files stay here
                    shutil.rmtree(staging, ignore_errors=True)
        except OSError as error:
            raise unwritable(self.path, error) from error


def written_files(folder: Path) -> set[Path]:
    """Those of all the outputs in `folder`."""
    records = (folder / RECORDS / "written").glob("*.json")
    return {file for record in records for file in Output(folder / record.stem).files()}


def _digest(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise unwritable(file, error) from error
