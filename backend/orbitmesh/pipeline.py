"""Picture to views, and views to props, on one device with the models kept loaded."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import Prop

from .asset.build import build_preview, build_props
from .events import Cutout, Notice, Preview, Progress, Report, ignore
from .inputs.framing import frame_picture
from .inputs.picture import decode_picture, on_white
from .inputs.views import views_from_frames
from .presets import PRESETS
from .reconstruct.distill import Distill, distillation_size
from .reconstruct.normal_prior import PredictNormals
from .reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual
from .reconstruct.stages import Guides, Preset, reconstruct
from .reconstruct.surface import Surface
from .render.viewset import ViewSet
from .runtime import weights
from .runtime.devices import pick_device


class ViewModel(Protocol):
    """What the pipeline needs of SV3D."""

    @property
    def variant(self) -> str: ...

    def sample(
        self, image: np.ndarray, orbit: Orbit, *, steps: int, sampler: str, seed: int, report: Report
    ) -> np.ndarray: ...

    def distiller(self, image: np.ndarray) -> Distill: ...


class Pipeline:
    """Loads each model when it is first needed. A `checkpoint` or a `view_model` serves every job."""

    def __init__(
        self,
        device: str | None = None,
        checkpoint: Path | None = None,
        view_model: ViewModel | None = None,
        presets: Mapping[str, Preset] = PRESETS,
    ) -> None:
        self.device = pick_device(device)
        self._checkpoint, self._view_model, self._presets = checkpoint, view_model, presets
        self._own_model = checkpoint is not None or view_model is not None
        self._long_lived = False
        self._perceptual: Perceptual | None = None
        self._normals: PredictNormals | None = None

    def warm(self) -> None:
        """For a long-lived worker: loads what is already on disk, and compiles SV3D from now on."""
        self._long_lived = True
        if weights.cached(VGG_REPO, VGG_FILE):
            self._load_perceptual(ignore)
        if self._at_hand():
            self._load_view_model(ViewOptions.model, ignore)

    def prepare(
        self, view_options: ViewOptions | None, mesh_options: MeshOptions | None, report: Report = ignore
    ) -> None:
        """Fetches and loads the weights that a job needs, so that a missing one is reported before the long work."""
        if view_options:
            self._load_view_model(view_options.model, report)
        if mesh_options:
            self._load_perceptual(report)
            preset = self._presets[mesh_options.quality]
            if preset.fine.distill_steps and not view_options and self._at_hand():
                self._load_view_model(ViewOptions.model, report)

    def views(self, picture: bytes, orbit: Orbit, options: ViewOptions, report: Report = ignore) -> ViewSet:
        """Draws 21 views of a picture file's object. SV3D-u ignores `orbit` and circles at the picture's elevation."""
        report(Progress("cutout", 0, 1))
        cutout = frame_picture(decode_picture(picture), options.size, report)
        report(Cutout(cutout))
        report(Progress("cutout", 1, 1))
        model = self._load_view_model(options.model, report)
        if model.variant != options.model:
            consequence = " It follows no camera path." if model.variant == "sv3d_u" else ""
            report(Notice(f"Using {model.variant}, the checkpoint's model, not {options.model}.{consequence}"))
        with self._on_device():
            frames = model.sample(
                on_white(cutout),
                orbit,
                steps=options.step_count,
                sampler=options.sampler,
                seed=options.seed,
                report=report,
            )
        views = views_from_frames(frames, orbit if model.variant == "sv3d_p" else None, report)
        views.rgba[-1] = cutout  # its alpha is known, not estimated
        return views

    def props(self, views: ViewSet, options: MeshOptions, report: Report = ignore) -> list[Prop]:
        """Builds the prop that the views show, followed by its levels of detail."""

        def preview(surface: Surface) -> None:
            report(Preview(partial(build_preview, surface, options)))

        preset = self._presets[options.quality]
        guides = Guides(
            self._load_perceptual(report),
            self._load_normals(report) if preset.predict_normals else None,
            self._distiller(views, report) if preset.fine.distill_steps else None,
        )
        with self._on_device():
            return build_props(
                reconstruct(views, preset, guides, self.device, options.seed, report, preview), options, report
            )

    def _on_device(self) -> AbstractContextManager[object]:
        """The optional CUDA libraries work on the current device, whatever their inputs'."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _at_hand(self) -> bool:
        return self._own_model or weights.sv3d_status(ViewOptions.model, None) == "ready"

    def _load_view_model(self, name: str, report: Report) -> ViewModel:
        if self._view_model is None or not (self._own_model or self._view_model.variant == name):
            # diffusers and transformers take seconds to import, and a mesh from views needs neither.
            from .sv3d.checkpoint import locate
            from .sv3d.model import SV3D

            path = locate(name, self._checkpoint, report)
            report(Progress("load", 0, 1))
            self._view_model = None  # frees the other variant first
            model = SV3D.load(path, self.device)
            if self._long_lived:
                model.compile(report=report)
            self._view_model = model
            report(Progress("load", 1, 1))
        return self._view_model

    def _load_perceptual(self, report: Report) -> Perceptual:
        if self._perceptual is None:
            self._perceptual = Perceptual(weights.fetch(VGG_REPO, VGG_FILE, report)).to(self.device)
        return self._perceptual

    def _load_normals(self, report: Report) -> PredictNormals | None:
        if self._normals is None:
            from .inputs.normals import MarigoldNormals

            try:
                self._normals = MarigoldNormals.load(self.device, report)
            except OrbitmeshError as error:
                report(Notice(f"Going on without the normal prior. {error}"))
        return self._normals

    def _distiller(self, views: ViewSet, report: Report) -> Distill | None:
        model = self._load_view_model(ViewOptions.model, report) if self._at_hand() else None
        if model is None or model.variant != "sv3d_p":
            report(Notice("Going on without score distillation, which needs SV3D-p's weights."))
            return None
        size = distillation_size(views.rgba.shape[1])
        return model.distiller(np.array(Image.fromarray(on_white(views.rgba[-1])).resize((size, size))))
