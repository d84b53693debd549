"""Judges a run with no true shape to compare it with: the views against their orbit, the mesh against the picture."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import Prop

from ..asset.export import write_props
from ..asset.portrait import draw_prop
from ..events import Report
from ..inputs.view_folder import write_views
from ..inputs.views import check_views
from ..jobs.job import JobPlan, Picture, Product, Props, Recipe, run_job
from ..pipeline import Pipeline
from ..render.cameras import Cameras, resize, sample
from ..render.viewset import ViewSet
from ..sv3d.convergence import SamplerError
from .doctor import Finding

# Published SV3D orbits score 0.89 to 0.98 at their own cameras, and 0.40 to 0.82 with the direction reversed.
VIEWS_OVERLAP = 0.85
REVERSED_MARGIN = 0.01  # a round object fits both directions alike
MESH_OVERLAP = 0.85
MESH_COLOUR_ERROR = 0.15  # mean, in sRGB 0..1; the texture lacks the picture's shading
SAMPLER_MARGIN = 0.5  # levels; rounding to 8 bits hides a smaller difference
MASK_PX = 72
GRID = 112  # a cell must be smaller than a mask's pixel


class _UnsoundViewsError(Exception):
    """No mesh is worth building."""


def run_example(
    pipeline: Pipeline,
    picture: bytes,
    view_options: ViewOptions,
    mesh_options: MeshOptions,
    folder: Path | None,
    report: Report,
) -> list[Finding]:
    """Takes a picture to a mesh in the cameras' frame, and judges each step. A `folder` keeps what was made."""
    orbit, findings, drawn = Orbit.named(), [], []

    def judge(product: Product) -> None:
        if isinstance(product, ViewSet):
            if folder is not None:
                write_views(product, folder / "views")
            drawn.append(product)
            findings.append(judge_views(product))
            if not findings[-1].sound:
                raise _UnsoundViewsError
        elif isinstance(product, Props):
            if folder is not None:
                write_props(product.levels, folder / "prop.glb", named=False)
            findings.append(judge_mesh(product.levels[0], drawn[0]))

    try:
        run_job(pipeline, JobPlan(Picture(picture), Props, Recipe(orbit, view_options, mesh_options)), report, judge)
    except _UnsoundViewsError:
        return findings
    return [*findings, judge_samplers(*pipeline.compare_samplers(drawn[0], orbit, view_options, report))]


def judge_samplers(dpmpp: SamplerError, euler: SamplerError) -> Finding:
    sound = dpmpp.rms_levels <= euler.rms_levels + SAMPLER_MARGIN
    figures = ", ".join(f"{run.sampler} at {run.steps} steps {run.rms_levels:.1f}" for run in (dpmpp, euler))
    verdict = "at least as close as" if sound else "further off than"
    state = f"dpmpp lands {verdict} euler (levels from the converged views: {figures})"
    return Finding("Sampler", state, "" if sound else "Use --sampler euler, or more --steps.", sound)


def judge_views(views: ViewSet) -> Finding:
    advice = "Check the checkpoint file, and look at the views that `doctor --full -o DIR` keeps."
    try:
        check_views(views)
    except OrbitmeshError as fault:
        return Finding("Views", f"do not agree with the orbit. {fault}", advice, sound=False)
    masks = resize(torch.from_numpy(views.rgba[:, None, ..., 3]) / 255, MASK_PX)
    overlap = _hull_overlap(masks, views.camera_to_world, views.fov_deg)
    mirror = np.diag([-1.0, 1, 1, 1])
    other_way = _hull_overlap(masks, mirror @ views.camera_to_world @ mirror, views.fov_deg)
    sound = overlap >= max(VIEWS_OVERLAP, other_way - REVERSED_MARGIN)
    figures = f"outline overlap {overlap:.2f}, {VIEWS_OVERLAP} needed; {other_way:.2f} turning the other way"
    state = f"{'agree' if sound else 'do not agree'} with the orbit ({figures})"
    return Finding("Views", state, "" if sound else advice, sound)


def judge_mesh(prop: Prop, views: ViewSet) -> Finding:
    """`prop` is in the cameras' frame."""
    picture = views.rgba[-1]
    drawn = draw_prop(prop, views.camera_to_world[-1], len(picture))
    ours, theirs = drawn[..., 3] > 127, picture[..., 3] > 127
    both = ours & theirs
    overlap = both.sum() / (ours | theirs).sum()
    error = np.abs(drawn[both, :3] / 255 - picture[both, :3] / 255).mean() if both.any() else 1.0
    sound = bool(overlap >= MESH_OVERLAP and error <= MESH_COLOUR_ERROR)
    figures = (
        f"outline overlap {overlap:.2f}, {MESH_OVERLAP} needed; colour error {error:.2f}, {MESH_COLOUR_ERROR} allowed"
    )
    state = f"{'agrees' if sound else 'does not agree'} with the picture ({figures})"
    return Finding("Mesh", state, "" if sound else "Look at the mesh that `doctor --full -o DIR` keeps.", sound)


def _hull_overlap(masks: Tensor, camera_to_world: np.ndarray, fov_deg: float) -> float:
    """Carves the one shape that fits inside every mask [views, 1, s, s], and gives the mean share that it covers."""
    cameras = Cameras.from_poses(camera_to_world, fov_deg, masks.device)
    span = torch.linspace(-0.65, 0.65, GRID)
    points = torch.cartesian_prod(span, span, span)
    for view, mask in enumerate(masks):
        uv = cameras[view : view + 1].project(points)[0]
        points = points[(sample(mask[None], uv, "nearest")[0, 0] > 0.5) & (uv[0].abs() < 1).all(-1)]
    column, row = ((cameras.project(points)[0] + 1) / 2 * MASK_PX).long().clamp(0, MASK_PX - 1).unbind(-1)
    covered = torch.zeros(len(masks), MASK_PX**2).scatter_(1, row * MASK_PX + column, 1)
    return float((covered.sum(1) / (masks > 0.5).sum((1, 2, 3)).clamp(min=1)).mean())
