"""One batch: what is left to do, doing it, and the account of it."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions

from ..asset.export import check_output, write_props
from ..asset.formats import SUFFIXES, lod_path
from ..events import Event, Notice, Progress
from ..inputs.picture import check_picture, read_file
from ..jobs.job import JobPlan, Picture, Product, Props, Recipe, fingerprint
from ..jobs.target import Runner, Target
from ..runtime.failures import describe
from ..runtime.files import LEAST_ROOM_BYTES, check_writable, replacing
from ..runtime.output import Output
from ..runtime.signals import uninterrupted
from . import format1
from .pictures import CONTACT_SHEET, find_pictures
from .record import Record, digest, open_record
from .sheet import Cell, contact_sheet, portrait


class SubjectReport(Protocol):
    """A `Report` for several subjects at once."""

    def __call__(self, event: Event, subject: str = "") -> None: ...

    def finish(self, subject: str) -> None: ...


@dataclass(eq=False)
class _Item:
    picture: Path
    label: str
    name: str  # of its prop
    digest: str = ""  # of the bytes that its job was given


@contextmanager
def open_batch(
    paths: list[Path], output: Path, recipe: Recipe, chosen: Collection[str], report: SubjectReport
) -> Iterator["Batch"]:
    """Checks the input and output, and takes the folder. `chosen` names the view options that the user gave."""
    pictures = find_pictures(paths, output, report)
    if not output.is_dir() and (output.exists() or output.suffix.lower() in SUFFIXES):
        raise OrbitmeshError(f"{output} names a file, and a batch needs a folder. Choose another -o.")
    check_writable(output / CONTACT_SHEET, LEAST_ROOM_BYTES)
    with open_record(output, report) as record:
        yield Batch(pictures, output, record, recipe, chosen, report)


class Batch:
    def __init__(
        self,
        pictures: dict[str, Path],
        output: Path,
        record: Record,
        recipe: Recipe,
        chosen: Collection[str],
        report: SubjectReport,
    ) -> None:
        assert recipe.mesh_options
        self._output, self._record, self._recipe, self._report = output, record, recipe, report
        self._options, self._settings = recipe.mesh_options, recipe.settings()
        self._format1_settings = format1.settings(self._settings, chosen)
        self._sheet = Output(output / CONTACT_SHEET, named=False)
        self._sheet.check([], inputs=pictures.values())
        names = record.names(list(pictures.values()))
        self._items = [_Item(path, label, name) for (label, path), name in zip(pictures.items(), names, strict=True)]
        self.pending = [item for item in self._items if not self._is_done(item)]
        self._outcomes: dict[_Item, str | None] = {}

    @property
    def begun(self) -> bool:
        return bool(self._outcomes)

    @property
    def complete(self) -> bool:
        return not self.left and not any(self._outcomes.values())

    @property
    def left(self) -> list[_Item]:
        return [item for item in self.pending if item not in self._outcomes]

    def check(self) -> None:
        """Fails bad pictures and blocked outputs now, while there is someone to mend them and no model is loaded."""
        failures = {}
        for done, item in enumerate(self.pending, 1):
            try:
                check_picture(read_file(item.picture))
                check_output(self._record.mesh(item.name), self._options, named=False, inputs=[item.picture])
            except Exception as error:
                failures[item] = describe(error)
            self._report(Progress("check", done, len(self.pending)))
        for item, failure in failures.items():
            self._settle(item, failure)

    def run(self, runner: Runner) -> None:
        self._report(Progress("batch", len(self._outcomes), len(self.pending)))
        runner.run([self._target(item) for item in self.left])

    def write_sheet(self) -> Path:
        """Shows every prop in the folder's record, and this run's failures."""
        record = self._record
        cells = {
            name: Cell(record.mesh(name).name, record.portrait(name))
            for name in record.entries
            if record.mesh(name).is_file() and record.portrait(name).is_file()
        }
        cells |= {item.name: Cell(item.label, None) for item, failure in self._outcomes.items() if failure}
        png = io.BytesIO()
        contact_sheet([cells[name] for name in sorted(cells)]).save(png, "PNG")
        self._sheet.write({self._sheet.path: png.getvalue()})
        return self._sheet.path

    def summary(self) -> list[str]:
        failures = [f"  {item.label}: {self._outcomes[item]}" for item in self.pending if self._outcomes.get(item)]
        counts = (
            f"{len(self._outcomes) - len(failures)} made, {len(self._items) - len(self.pending)} already done, "
            f"{len(failures)} failed"
        )
        if left := len(self.left):
            counts += f", {left} still to do"
        return [f"{self._output}: {counts}.", *failures]

    def _is_done(self, item: _Item) -> bool:
        entry = self._record.entries.get(item.name)
        if entry is None or not all(file.is_file() for file in self._files(item)):
            return False
        try:
            picture = read_file(item.picture)
        except (OrbitmeshError, OSError):
            return False  # its turn in the batch will report why
        if entry.settings:
            return entry.digest == digest(picture) and _same_settings(entry.settings, self._settings)
        then = self._format1_settings
        if then is None or entry.fingerprint != fingerprint(then, picture):
            return False
        solver = {name: self._settings["view_options"][name] for name in ("steps", "sampler")}  # judged by `then`
        return _same_settings(then | {"view_options": then["view_options"] | solver}, self._settings)

    def _files(self, item: _Item) -> list[Path]:
        """Those that were written for its prop, and must all be there still."""
        mesh = self._record.mesh(item.name)
        levels = [lod_path(mesh, level) for level in range(self._options.lods + 1)]  # all that format 1 wrote
        written = Output(mesh).files() if self._record.entries[item.name].settings else levels
        return [mesh, *written, self._record.portrait(item.name)]

    def _target(self, item: _Item) -> Target:
        return Target(
            name=item.picture.name,
            output=self._record.mesh(item.name),
            plan=partial(self._plan, item),
            report=partial(self._report, subject=item.label),
            save=partial(self._save, item),
            settle=partial(self._settle, item),
        )

    def _plan(self, item: _Item) -> JobPlan:
        picture = read_file(item.picture)
        item.digest = digest(picture)
        return JobPlan(Picture(picture), Props, self._recipe)

    def _save(self, item: _Item, props: Product) -> None:
        assert isinstance(props, Props)
        record, image = self._record, portrait(props.levels[0])
        with uninterrupted():
            record.enter(item.name, item.picture, item.digest, None)
            write_props(props.levels, record.mesh(item.name), self._options.engine, named=False)
            with replacing(record.portrait(item.name)) as temporary:
                image.save(temporary, "PNG")
            if not props.finished_early:
                record.enter(item.name, item.picture, item.digest, self._settings)

    def _settle(self, item: _Item, failure: str | None) -> None:
        self._outcomes[item] = failure
        self._report.finish(item.label)
        self._report(Notice(f"failed. {failure}" if failure else f"made {self._record.mesh(item.name)}"), item.label)
        self._report(Progress("batch", len(self._outcomes), len(self.pending)))


def _same_settings(stored: dict[str, Any], current: dict[str, Any]) -> bool:
    """An option that is newer than the record counts as the same while it has its default."""
    defaults = {"view_options": asdict(ViewOptions()), "mesh_options": asdict(MeshOptions())}
    return all(
        current.get(key) == (defaults[key] | value if key in defaults else value) for key, value in stored.items()
    )
