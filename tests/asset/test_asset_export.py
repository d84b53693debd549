import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh

from orbitmesh.asset.build import build_preview
from orbitmesh.asset.export import check_output, write_props
from orbitmesh.asset.formats import encode_files
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions

VALIDATOR = Path(__file__).parents[2] / ".cache" / "gltf-validator"
VALIDATE = """require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
    .then(report => console.log(JSON.stringify(report.issues)))"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".orbitmesh"}


@pytest.mark.parametrize("name", ["prop.glb", "prop.obj", "蘑菇 house.v2.OBJ", "蘑菇 house.GLB"])
def test_another_reader_gets_the_prop_back_y_up(bumpy_props, tmp_path, name):
    path = tmp_path / "new" / name
    write_props(bumpy_props, path)
    for prop, file in zip(bumpy_props, (path, path.with_stem(f"{path.stem}_LOD1")), strict=True):
        mesh = trimesh.load_scene(file, process=False).to_geometry()
        np.testing.assert_allclose(mesh.triangles[..., [0, 2, 1]] * [1, -1, 1], prop.vertices[prop.faces], atol=1e-7)
        np.testing.assert_allclose(mesh.visual.uv[mesh.faces], prop.uvs, atol=1e-6)
        material = mesh.visual.material
        if file.suffix.lower() == ".glb":
            assert material.metallicRoughnessTexture.size == material.occlusionTexture.size == (512, 512)
            assert material.baseColorTexture.size == material.normalTexture.size == (512, 512)
        else:
            assert material.image.size == (512, 512)


def test_similar_obj_names_do_not_share_textures(bumpy_props, tmp_path):
    for name in "a b.obj", "a_b.obj":
        write_props(bumpy_props[:1], tmp_path / name)
    assert len(contents(tmp_path)) == 10


@pytest.mark.parametrize("name", ["prop.glb", "prop.obj"])
def test_a_full_disk_leaves_the_old_files(bumpy_props, tmp_path, monkeypatch, name):
    write_props(bumpy_props, tmp_path / name)
    before, write_bytes, room = contents(tmp_path), Path.write_bytes, iter([True, False])

    def fill_up(path, data):
        write_bytes(path, data)
        if not next(room):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OrbitmeshError, match="No space left"):
        write_props(bumpy_props[::-1], tmp_path / name)
    assert contents(tmp_path) == before


def test_bad_outputs_are_refused(tmp_path):
    (tmp_path / "folder.glb").mkdir()
    with pytest.raises(OrbitmeshError, match=r"\.glb or \.obj"):
        check_output(tmp_path / "prop.fbx")
    with pytest.raises(OrbitmeshError, match="folder"):
        check_output(tmp_path / "folder.glb")


def test_export_needs_no_torch():
    code = "import sys, orbitmesh.asset.export; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_the_khronos_validator_finds_nothing(bumpy_surface, bumpy_props, props_with_hulls, tmp_path):
    if not (VALIDATOR / "node_modules" / "gltf-validator").exists():
        install = ["install", "--prefix", VALIDATOR, "--ignore-scripts", "gltf-validator@2.0.0-dev.3.10"]
        subprocess.run([shutil.which("npm"), *install], check=True, timeout=120)
    collapsed = replace(bumpy_props[0], uvs=0 * bumpy_props[0].uvs)
    sets = [([collapsed], None), ([build_preview(bumpy_surface, MeshOptions())], None)]
    sets += [(props_with_hulls, None), (props_with_hulls, "unity")]
    files = [file for props, engine in sets for file in encode_files(props, Path("a.glb"), engine).items()]
    for data in (data for path, data in files if path.suffix == ".glb"):
        (tmp_path / "prop.glb").write_bytes(data)
        issues = json.loads(subprocess.check_output(["node", "-e", VALIDATE, tmp_path / "prop.glb"], cwd=VALIDATOR))
        assert issues["numErrors"] == issues["numWarnings"] == 0, issues["messages"]
