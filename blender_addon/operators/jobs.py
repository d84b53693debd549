# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""The buttons of the job list."""

import bpy

from ..jobs import Entry
from ..timer import runtime
from ..views.folder import ViewFolder
from .base import BackendButton, Button, Context, JobButton, current_jobs, show_job


class OpenJob(JobButton):
    """Show or hide this job's details"""

    bl_idname, bl_label, bl_options = "orbitmesh.open_job", "Details", {"INTERNAL"}

    def run(self, context: Context) -> None:
        browsing = context.window_manager.orbitmesh
        browsing.open_job = "" if browsing.open_job == self.job else self.job


class _EndingButton(JobButton):
    """Asks first if a colleague would lose by it."""

    def warning(self, entry: Entry) -> str:
        return "" if current_jobs().is_own(entry) else "This job is someone else's."

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        entry = runtime().entry(self.job)
        if entry and (message := self.warning(entry)):
            return context.window_manager.invoke_confirm(self, event, message=message, confirm_text=self.bl_label)
        return self.execute(context)


class Cancel(_EndingButton):
    """Stop this job. Views that it has drawn are kept"""

    bl_idname, bl_label = "orbitmesh.cancel", "Cancel Job"

    def run(self, context: Context) -> None:
        current_jobs().cancel(self.entry)


class Finish(JobButton):
    """Stop refining, and make the prop from the shape so far"""

    bl_idname, bl_label = "orbitmesh.finish", "Finish Now"

    def run(self, context: Context) -> None:
        current_jobs().finish(self.entry)


class Fetch(JobButton):
    """Bring this job's prop into the scene"""

    bl_idname, bl_label = "orbitmesh.fetch", "Import"

    def run(self, context: Context) -> None:
        current_jobs().fetch(self.entry, context.scene)
        show_job(context, self.entry)


class Delete(_EndingButton):
    """Remove this job and its results from the backend. Props in the scene stay"""

    bl_idname, bl_label = "orbitmesh.delete", "Delete Job"

    def warning(self, entry: Entry) -> str:
        if entry.job and (folder := ViewFolder.of(entry.job)) and folder.saved_over():
            return f"The views that you have painted on stay in {folder.path}."
        is_only_copy = entry.job and entry.job.viewset and not entry.job.fetched
        return super().warning(entry) or ("Its result has not been imported." if is_only_copy else "")

    def run(self, context: Context) -> None:
        current_jobs().delete(self.entry)


class CancelAll(Button):
    """Cancel every unfinished job that was started from this file"""

    bl_idname, bl_label = "orbitmesh.cancel_all", "Cancel All"

    def run(self, context: Context) -> None:
        for entry in reversed(current_jobs().awaited()):
            current_jobs().cancel(entry)


class Clear(BackendButton):
    """Delete all your cancelled and failed jobs from the backend, to make room"""

    bl_idname, bl_label = "orbitmesh.clear", "Clear Cancelled and Failed"

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        message = "Any views that they drew are deleted too."
        return context.window_manager.invoke_confirm(self, event, message=message, confirm_text="Clear")

    def run(self, context: Context) -> None:
        current_jobs().clear()


class Refresh(BackendButton):
    """Read the backend's job list again"""

    bl_idname, bl_label = "orbitmesh.refresh", "Refresh"

    def run(self, context: Context) -> None:
        current_jobs().refresh()


CLASSES = (OpenJob, Cancel, Finish, Fetch, Delete, CancelAll, Clear, Refresh)
