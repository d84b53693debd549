"""What a run keeps beside an unfinished output, so that the same command goes on where that one stopped."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from orbitmesh_protocol import codec
from orbitmesh_protocol.errors import OrbitmeshError

from ..render.viewset import ViewSet
from ..runtime.files import RECORDS, remove_record, replacing
from ..runtime.signals import uninterrupted
from .job import JobPlan, Picture

FORMAT = 1


@dataclass(frozen=True)
class SentJob:
    id: str
    fingerprint: str  # of its start and all its options
    views_fingerprint: str  # of what decides its views; empty if it draws none


@dataclass(frozen=True)
class _State:
    format: int = FORMAT
    views_fingerprint: str = ""  # of the packed views that lie beside this record
    views_folder: str = ""  # where they were written out for the user
    jobs: tuple[SentJob, ...] = ()


def views_fingerprint(plan: JobPlan) -> str:
    start = plan.start
    return replace(plan.recipe, mesh_options=None).fingerprint(start.identity) if isinstance(start, Picture) else ""


class ResumePoint:
    """Only ever saves work, so a record that cannot be read counts as none."""

    def __init__(self, output: Path, plan: JobPlan) -> None:
        self._output, self._views_fingerprint = output, views_fingerprint(plan)
        folder, name = (output, "views") if plan.end is ViewSet else (output.parent, output.name)
        self._record = folder / RECORDS / "unfinished" / f"{name}.json"
        self._packed_views = self._record.with_suffix(".views")
        self._state = _State()
        with suppress(OSError, OrbitmeshError):
            state = codec.from_json(_State, self._record.read_bytes())
            self._state = state if state.format == FORMAT else _State()

    @property
    def jobs(self) -> tuple[SentJob, ...]:
        """Those sent to a server for this output, oldest first."""
        return self._state.jobs

    def note_jobs(self, jobs: tuple[SentJob, ...]) -> None:
        self._write(replace(self._state, jobs=jobs))

    def views(self) -> ViewSet | None:
        """Those that an earlier run drew from the same picture with the same options."""
        if self._has_views:
            from ..inputs.packed_views import unpack_views

            with suppress(OSError, OrbitmeshError):
                return unpack_views(self._packed_views.read_bytes())
        return None

    @uninterrupted()
    def keep_views(self, views: ViewSet) -> None:
        from ..inputs.packed_views import pack_views

        self._write(replace(self._state, views_fingerprint="", views_folder=""))
        with replacing(self._packed_views) as partial:
            partial.write_bytes(pack_views(views))
        self._write(replace(self._state, views_fingerprint=self._views_fingerprint))

    def hand_over(self, views: ViewSet) -> str:
        """Keeps the views for a rerun, and in a folder for the user. Returns a sentence that says what is kept."""
        with suppress(OrbitmeshError):
            if not self._has_views:
                self.keep_views(views)
        rerun = " The same command also goes on from them." if self._has_views else ""
        try:
            return f"The views are kept in {self._write_folder(views)}, for `orbitmesh reconstruct`.{rerun}"
        except (OrbitmeshError, OSError) as error:
            return f"The views could not be written out. {error}{rerun}"

    def _write_folder(self, views: ViewSet) -> Path:
        from ..inputs.views import write_views

        folder = self._output.parent / self._state.views_folder
        if self._has_views and self._state.views_folder and folder.is_dir():
            return folder
        names = (f"{self._output.stem}_views{number if number > 1 else ''}" for number in count(1))
        folder = next(folder for folder in map(self._output.with_name, names) if not folder.exists())
        write_views(views, folder)
        with suppress(OrbitmeshError):
            self._write(replace(self._state, views_folder=folder.name if self._has_views else ""))
        return folder

    def clear(self) -> None:
        remove_record(self._packed_views)
        remove_record(self._record)

    @property
    def _has_views(self) -> bool:
        return bool(self._views_fingerprint) and self._state.views_fingerprint == self._views_fingerprint

    def _write(self, state: _State) -> None:
        if state == _State():
            remove_record(self._record)
        else:
            with replacing(self._record) as partial:
                partial.write_text(codec.to_json(state))
        self._state = state
