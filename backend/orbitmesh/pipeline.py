"""Picture to views, views to a master, and a master to props, on one device with the models kept loaded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import torch
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import OwnMesh, Prop

from .asset.build import build_dense, build_preview, build_props
from .events import Event, Notice, Preview, Progress, Report, ignore
from .inputs.also import Also
from .inputs.birefnet.model import Matting
from .inputs.drawing import Drawing, Sampler
from .inputs.framing import cutout_to_mend
from .inputs.normals import MarigoldNormals
from .inputs.picture import decode_picture, on_white
from .inputs.redraw import Redraw
from .presets import PRESETS
from .reconstruct.distill import Distill, distillation_size
from .reconstruct.master import Master
from .reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual
from .reconstruct.shape.normal_prior import PredictNormals
from .reconstruct.stages import Guides, Preset, reconstruct
from .reconstruct.surface import Surface
from .render.viewset import ViewSet
from .runtime import weights
from .runtime.devices import choose_device, has_card
from .runtime.recovery import load_optional, retry_in_less_memory
from .runtime.threads import calm_loaded_threads
from .sv3d.convergence import SamplerError, compare_samplers

T = TypeVar("T")

_NORMAL_PRIOR, _DISTILLATION = "the normal prior", "score distillation"


class ViewModel(Protocol):
    """What the pipeline needs of SV3D. It also calls `use_less_memory`, if there is one."""

    @property
    def variant(self) -> str: ...

    def sample(
        self,
        image: np.ndarray,
        orbit: Orbit,
        *,
        steps: int,
        sampler: str,
        seed: int,
        report: Report,
        held: Mapping[int, np.ndarray] | None = None,
    ) -> np.ndarray: ...

    def distiller(self, image: np.ndarray) -> Distill: ...


class Pipeline:
    """Loads each model when it is first needed. A `checkpoint` or a `view_model` serves every job.

    `device_advice` is empty unless the CPU was taken for want of a working GPU. It then gives the cause and its remedy.
    """

    def __init__(
        self,
        device: str | None = None,
        checkpoint: Path | None = None,
        view_model: ViewModel | None = None,
        presets: Mapping[str, Preset] = PRESETS,
    ) -> None:
        self.device, self.device_advice = choose_device(device)
        self._has_card = self.device.type == "cuda" or (bool(self.device_advice) and has_card())
        if self.device.type == "cpu":
            calm_loaded_threads()
        self._checkpoint, self._view_model, self._presets = checkpoint, view_model, presets
        self._own_model = checkpoint is not None or view_model is not None
        self._given_model = view_model is not None
        self._long_lived = False
        self._matting = Matting(self.device)
        self._perceptual: Perceptual | None = None
        self._normals: MarigoldNormals | None = None
        self._given_up: set[str] = set()  # optional models that failed to load for the present job

    def warm(self) -> None:
        """For a long-lived worker: loads what is already on disk, and compiles SV3D from now on."""
        self._long_lived = True
        if weights.cached(VGG_REPO, VGG_FILE):
            self._load_perceptual(ignore)
        if self._at_hand() and self._may_draw():
            self._load_view_model(ViewOptions.model, ignore)

    def prepare(
        self, view_options: ViewOptions | None, mesh_options: MeshOptions | None, report: Report = ignore
    ) -> None:
        """Fetches and loads the weights that a job needs, so that a missing one is reported before the long work."""
        if view_options:
            self._check_may_draw()
        if self.device_advice and not self._given_model and (view_options or self._has_card):
            slow = ", where drawing the views takes hours" if view_options else ""
            report(Notice(f"Going on with the CPU{slow}. {self.device_advice}"))
        if view_options:
            self._load_view_model(view_options.model, report)
        self._given_up.clear()
        if mesh_options:
            self._load_perceptual(report)
            preset = self._presets[mesh_options.quality]
            if preset.predict_normals:
                self._optional(_NORMAL_PRIOR, self._load_normals, report)
            if preset.fine.distill_steps and not view_options:
                self._optional(_DISTILLATION, self._load_posed_model, report)

    def cutout(self, picture: bytes, report: Report = ignore) -> np.ndarray:
        """The picture with its cut-out as alpha, to be mended and given back `as_is`."""
        report(Progress("cutout", 0, 1))
        cutout = cutout_to_mend(decode_picture(picture), report, self._matting)
        report(Progress("cutout", 1, 1))
        return cutout

    def views(
        self,
        picture: bytes,
        orbit: Orbit,
        options: ViewOptions,
        report: Report = ignore,
        *,
        also: Sequence[Also] = (),
        as_is: bool = False,
    ) -> ViewSet:
        """Draws 21 views of a picture file's object. SV3D-u ignores `orbit` and circles at the picture's elevation.

        The orbit is led through the pictures in `also`, which become views. With `as_is`, alpha is taken as given.
        """
        self._check_may_draw()
        return self._drawing(options, report).draw(picture, orbit, also, as_is)

    def redraw(self, views: ViewSet, numbers: Iterable[int], options: ViewOptions, report: Report = ignore) -> ViewSet:
        """Draws these views again, at the size of the others, which lead them and stay as they are."""
        redraw = Redraw.of(views, numbers, report)
        self._check_may_draw()
        return self._drawing(options, report).redraw(redraw)

    def compare_samplers(
        self, views: ViewSet, orbit: Orbit, options: ViewOptions, report: Report = ignore
    ) -> tuple[SamplerError, SamplerError]:
        """How far DPM++ 2M and Euler land from the converged views of the input view's picture."""
        self._check_may_draw()
        sample, picture = self._load_view_model(options.model, report).sample, on_white(views.rgba[-1])
        return self._compute(lambda: compare_samplers(sample, picture, orbit, options.seed, report), report)

    def props(self, views: ViewSet, options: MeshOptions, report: Report = ignore) -> list[Prop]:
        """Builds the prop that the views show, followed by its levels of detail."""
        master = self._reconstruct(views, options, report)
        return self._compute(lambda: build_props(master, options, report), report)

    def master(self, views: ViewSet, options: MeshOptions, report: Report = ignore) -> bytes:
        """The dense shape and material that the views show, as a master file's bytes."""
        return self._reconstruct(views, options, report).to_bytes()

    def bake(
        self, master: bytes, options: MeshOptions, report: Report = ignore, onto: OwnMesh | None = None
    ) -> list[Prop]:
        """As `props`, from a master. With `onto`, that mesh gets the textures."""
        return self._compute(lambda: build_props(Master.from_bytes(master, self.device), options, report, onto), report)

    def dense(self, master: bytes, options: MeshOptions, report: Report = ignore) -> Prop:
        """The master's own surface, placed as `options` place a prop, to model over."""
        return self._compute(lambda: build_dense(Master.from_bytes(master, self.device), options, report), report)

    def _reconstruct(self, views: ViewSet, options: MeshOptions, report: Report) -> Master:
        def preview(surface: Surface) -> None:
            report(Preview(partial(build_preview, surface, options)))

        preset, progress = self._presets[options.quality], _Repeatable(report)
        guides = Guides(
            self._load_perceptual(report),
            self._normal_prior(report, progress.repeat) if preset.predict_normals else None,
            self._distiller(views, report) if preset.fine.distill_steps else None,
        )
        self._given_up.clear()
        return self._compute(
            lambda: reconstruct(views, preset, guides, self.device, options, progress, preview), report
        )

    def _drawing(self, options: ViewOptions, report: Report) -> Drawing:
        return Drawing(partial(self._sampler, options, report), self._matting, options, report)

    def _sampler(self, options: ViewOptions, report: Report) -> Sampler:
        model = self._load_view_model(options.model, report)
        if model.variant != options.model:
            consequence = " It follows no camera path." if model.variant == "sv3d_u" else ""
            report(Notice(f"Using {model.variant}, the checkpoint's model, not {options.model}.{consequence}"))
        run = partial(model.sample, steps=options.step_count, sampler=options.sampler, report=report)

        def sample(image: np.ndarray, orbit: Orbit, held: Mapping[int, np.ndarray], seed: int) -> np.ndarray:
            return self._compute(lambda: run(image, orbit, held=held, seed=seed), report)

        return Sampler(model.variant == "sv3d_p", sample)

    def _may_draw(self) -> bool:
        """The CPU takes hours, so it must be asked for. Bringing weights to a machine with no card counts as asking."""
        return not self.device_advice or self._given_model or (self._own_model and not self._has_card)

    def _check_may_draw(self) -> None:
        if not self._may_draw():
            raise OrbitmeshError(
                f"Drawing views needs a working GPU. {self.device_advice} Or use another machine's GPU through a "
                "remote backend, or pass --device cpu and allow hours."
            )

    def _compute(self, work: Callable[[], T], report: Report) -> T:
        with self._on_device():
            return retry_in_less_memory(work, self._make_room, report)

    def _make_room(self) -> bool:
        use_less_memory = getattr(self._view_model, "use_less_memory", None)
        return use_less_memory is not None and use_less_memory()

    def _on_device(self) -> AbstractContextManager[object]:
        """The optional CUDA libraries work on the current device, whatever their inputs'."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _at_hand(self) -> bool:
        return self._own_model or weights.sv3d_status(ViewOptions.model, None) == "ready"

    def _load_view_model(self, name: str, report: Report) -> ViewModel:
        if self._view_model is None or not (self._own_model or self._view_model.variant == name):
            # diffusers and transformers take seconds to import, and a mesh from views needs neither.
            from .sv3d.checkpoint import locate
            from .sv3d.memory import Plan
            from .sv3d.model import SV3D

            path = locate(name, self._checkpoint, report)
            report(Progress("load", 0, 1))
            self._view_model = None  # frees the other variant first
            plan = Plan.choose(self.device)

            def shrink_plan() -> bool:
                nonlocal plan
                roomy, plan = not plan.low_memory, replace(plan, low_memory=True)
                return roomy

            model = retry_in_less_memory(lambda: SV3D.load(path, plan=plan), shrink_plan, report)
            if self._long_lived:
                retry_in_less_memory(lambda: model.compile(report=report), model.use_less_memory, report)
            self._view_model = model
            report(Progress("load", 1, 1))
        return self._view_model

    def _load_perceptual(self, report: Report) -> Perceptual:
        if self._perceptual is None:
            self._perceptual = Perceptual(weights.fetch(VGG_REPO, VGG_FILE, report)).to(self.device)
        return self._perceptual

    def _load_normals(self, report: Report) -> MarigoldNormals:
        if self._normals is None:
            self._normals = MarigoldNormals.load(self.device, report)
        return self._normals

    def _load_posed_model(self, report: Report) -> ViewModel:
        if not self._may_draw():
            raise OrbitmeshError("It needs SV3D-p's weights and a working GPU.")
        model = self._load_view_model(ViewOptions.model, report) if self._at_hand() else None
        if model is None or model.variant != "sv3d_p":
            raise OrbitmeshError("It needs SV3D-p's weights.")
        return model

    def _optional(self, purpose: str, load: Callable[[Report], T], report: Report) -> T | None:
        """A model that the mesh can do without is tried, and its failure told, once a job."""
        loaded = None if purpose in self._given_up else load_optional(purpose, load, report)
        if loaded is None:
            self._given_up.add(purpose)
        return loaded

    def _normal_prior(self, report: Report, view_done: Callable[[], None]) -> PredictNormals | None:
        predict = self._optional(_NORMAL_PRIOR, self._load_normals, report)
        if predict is None:
            return None
        return lambda frames: self._compute(lambda: predict(frames, view_done), report)

    def _distiller(self, views: ViewSet, report: Report) -> Distill | None:
        size = distillation_size(views.rgba.shape[1])
        picture = np.array(Image.fromarray(on_white(views.rgba[-1])).resize((size, size)))

        def load(report: Report) -> Distill:
            model = self._load_posed_model(report)
            # A distiller belongs to the memory plan that it was made on.
            distiller = cache(lambda plan: model.distiller(picture))

            def current() -> Distill:
                return distiller(getattr(model, "plan", None))

            self._compute(current, report)
            return lambda *step: self._compute(lambda: current()(*step), report)

        return self._optional(_DISTILLATION, load, report)


class _Repeatable:
    """Passes events on, and can repeat the last progress: a long step then shows life, and can be cancelled."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._last: Progress | None = None

    def __call__(self, event: Event) -> bool | None:
        if isinstance(event, Progress):
            self._last = event
        return self._report(event)

    def repeat(self) -> None:
        if self._last:
            self._report(self._last)
