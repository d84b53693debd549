"""Writes a job's product where `-o` says."""

from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions

from ..asset.export import write_props
from ..events import Notice, Report
from ..jobs.job import Product, Props
from ..render.viewset import ViewSet


def save_product(product: Product, output: Path, options: MeshOptions | None, report: Report) -> list[Path]:
    """Returns the paths to print: a prop's meshes, or the folder of the views."""
    if isinstance(product, Props):
        files = write_props(product.levels, output, options.engine if options else None)
        return [file for file in files if file.suffix == output.suffix]
    from ..inputs.views import check_views, write_views

    assert isinstance(product, ViewSet)
    write_views(product, output)
    try:
        check_views(product)
    except OrbitmeshError as fault:
        report(Notice(str(fault)))
    return [output]
