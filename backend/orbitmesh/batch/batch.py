"""One batch: what is left to do, doing it, and the account of it."""

from collections.abc import Sequence
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import Prop

from ..asset.export import write_props
from ..asset.formats import SUFFIXES, lod_path
from ..events import Notice, Progress, Report
from ..inputs.picture import check_picture, read_file
from ..runtime.failures import describe
from ..runtime.files import check_writable, replacing
from .dispatch import Dispatcher, Listener
from .ledger import Ledger
from .pictures import CONTACT_SHEET, find_pictures
from .recipe import Recipe
from .rescue import rescue_views
from .sheet import Cell, contact_sheet, portrait
from .workers import Task, Worker


class Batch:
    def __init__(self, paths: list[Path], output: Path, recipe: Recipe, listener: Listener) -> None:
        """Checks the input and output, and finds the props that an earlier run finished."""
        self._output, self._recipe, self._listener = output, recipe, listener
        pictures = find_pictures(paths, output, listener)
        if not output.is_dir() and (output.exists() or output.suffix.lower() in SUFFIXES):
            raise OrbitmeshError(f"{output} names a file, and a batch needs a folder. Choose another -o.")
        check_writable(output / CONTACT_SHEET)
        self._ledger = Ledger(output)
        names = self._ledger.names(list(pictures.values()))
        self._tasks = [Task(path, label, name) for (label, path), name in zip(pictures.items(), names, strict=True)]
        self.pending = [task for task in self._tasks if not self._is_done(task)]
        self._outcomes: dict[Task, str | None] = {}

    @property
    def begun(self) -> bool:
        return bool(self._outcomes)

    @property
    def complete(self) -> bool:
        return not self.left and not any(self._outcomes.values())

    @property
    def left(self) -> list[Task]:
        return [task for task in self.pending if task not in self._outcomes]

    def check_pictures(self) -> None:
        """Fails the bad ones now, while there is someone to mend them and before any model is loaded."""
        failures = {}
        for done, task in enumerate(self.pending, 1):
            try:
                check_picture(read_file(task.picture))
            except Exception as error:
                failures[task] = describe(error)
            self._listener(Progress("check", done, len(self.pending)))
        for task, failure in failures.items():
            self._settle(task, failure)

    def run(self, workers: Sequence[Worker]) -> None:
        tasks = self.left
        self._listener(Progress("batch", len(self._outcomes), len(self.pending)))
        try:
            Dispatcher(self._make, self._settle, self._listener).run(tasks, workers[: len(tasks)])
        finally:
            for task in self.pending:
                if task.views is not None:
                    self._listener(Notice(rescue_views(task.views, self._mesh(task))), task.label)

    def write_sheet(self) -> Path:
        pending = set(self.pending)
        cells = [
            Cell(self._mesh(task).name, self._ledger.portrait(task.name))
            if task not in pending or self._outcomes[task] is None
            else Cell(task.label, None)
            for task in self._tasks
        ]
        with replacing(self._output / CONTACT_SHEET) as temporary:
            contact_sheet(cells).save(temporary, "PNG")
        return self._output / CONTACT_SHEET

    def summary(self) -> str:
        failures = [f"  {task.label}: {self._outcomes[task]}" for task in self.pending if self._outcomes.get(task)]
        counts = (
            f"{len(self._outcomes) - len(failures)} made, {len(self._tasks) - len(self.pending)} already done, "
            f"{len(failures)} failed"
        )
        if left := len(self.left):
            counts += f", {left} still to do"
        return "\n".join([f"{self._output}: {counts}.", *failures])

    def _mesh(self, task: Task) -> Path:
        return self._output / f"{task.name}.glb"

    def _is_done(self, task: Task) -> bool:
        files = [lod_path(self._mesh(task), level) for level in range(self._recipe.mesh_options.lods + 1)]
        files.append(self._ledger.portrait(task.name))
        recorded = self._ledger.fingerprint(task.name)
        if recorded is None or not all(file.is_file() for file in files):
            return False
        try:
            return recorded == self._recipe.fingerprint(read_file(task.picture))
        except (OrbitmeshError, OSError):
            return False  # its turn in the batch will report why

    def _make(self, worker: Worker, task: Task, report: Report) -> None:
        picture = read_file(task.picture)
        check_writable(self._mesh(task))

        def save(props: list[Prop]) -> None:
            self._ledger.record(task.name, task.picture, picture, None)
            write_props(props, self._mesh(task))
            task.views = None
            with replacing(self._ledger.portrait(task.name)) as temporary:
                portrait(props[0]).save(temporary, "PNG")
            self._ledger.record(task.name, task.picture, picture, self._recipe.fingerprint(picture))

        worker.make(task, picture, report, save)

    def _settle(self, task: Task, failure: str | None) -> None:
        if failure and task.views is not None:
            failure += f" {rescue_views(task.views, self._mesh(task))}"
            task.views = None
        self._outcomes[task] = failure
        self._listener(Notice(f"failed. {failure}" if failure else f"made {self._mesh(task)}"), task.label)
        self._listener(Progress("batch", len(self._outcomes), len(self.pending)))
