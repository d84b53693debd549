"""Dense meshes like the ones that reconstruction makes: marching tetrahedra, slivers and all."""

import io
import itertools

import numpy as np
import torch
import trimesh
from PIL import Image
from scipy import ndimage
from scipy.spatial import cKDTree

from orbitmesh.reconstruct.surface import Material, Surface
from orbitmesh.render.colour import to_srgb
from orbitmesh.render.mesh import blend, gather


def grid(size):
    return np.stack(np.meshgrid(*[np.linspace(-0.6, 0.6, size)] * 3, indexing="ij"), -1)


def march(field):
    """The surface around the negative values of `field`, sampled on `grid`."""
    size = len(field)
    points, values = grid(size).reshape(-1, 3), field.ravel()
    shifts = itertools.product((0, 1), repeat=3)
    inside = sum((field < 0)[x : size - 1 + x, y : size - 1 + y, z : size - 1 + z].astype(int) for x, y, z in shifts)
    cells = np.ravel_multi_index(np.nonzero(inside % 8), field.shape)
    paths = np.array([np.cumsum([0, *steps]) for steps in itertools.permutations((1, size, size * size))])
    tets = (cells[:, None, None] + paths).reshape(-1, 4)
    tets = np.take_along_axis(tets, values[tets].argsort(1), 1)
    count = (values[tets] < 0).sum(1)
    cuts = [(1, "010203"), (3, "031323"), (2, "020313"), (2, "021312")]
    ends = np.concatenate([tets[count == n][:, list(map(int, cut))].reshape(-1, 3, 2) for n, cut in cuts])
    a, b, c = points[ends].mean(2).transpose(1, 0, 2)
    inward = (np.cross(b - a, c - a) * (points[ends[:, 0, 1]] - points[ends[:, 0, 0]])).sum(1) < 0
    ends[inward] = ends[inward, ::-1]
    keys, faces = np.unique(ends[..., 0] * len(values) + ends[..., 1], return_inverse=True)
    low, high = np.divmod(keys, len(values))
    along = (values[low] / (values[low] - values[high]))[:, None]
    return (points[low] + along * (points[high] - points[low])).astype(np.float32), faces.reshape(-1, 3)


def ball(points, radius, centre=(0, 0, 0)):
    return np.linalg.norm(points - centre, axis=-1) - radius


def scanned(path, size):
    """A GLB that fits the unit cube, turned +Z up and remeshed."""
    mesh = trimesh.load(path).to_geometry()
    mesh = trimesh.Trimesh(mesh.vertices[:, [0, 2, 1]] * [1, -1, 1], mesh.faces)
    points, reach = grid(size).reshape(-1, 3), 2.4 / size
    samples = trimesh.sample.sample_surface(mesh, 200_000, seed=0)[0]
    distance = cKDTree(samples).query(points, distance_upper_bound=reach)[0].clip(max=reach)
    hit = mesh.ray.intersects_first(points, np.broadcast_to([0.36, 0.48, 0.8], points.shape))
    inside = (hit >= 0) & (mesh.face_normals[hit] @ [0.36, 0.48, 0.8] > 0)
    return march(np.where(inside, -distance, distance).reshape(size, size, size))


def rainbow(points):
    return 0.5 + 0.4 * torch.sin(9 * points)


def surface(vertices, faces, albedo=rainbow):
    """Its roughness, metalness and occlusion are the red, green and blue of `rainbow`."""
    vertices = torch.as_tensor(vertices, dtype=torch.float32)

    def material(corners, weights):
        points = blend(gather(vertices, corners), weights)
        return Material(albedo(points), *rainbow(points).T)

    return Surface(vertices, torch.as_tensor(faces), material)


def bumpy(points):
    """A ball with bumps that 500 triangles cannot hold."""
    return ball(points, 0.42) + 0.012 * np.sin(30 * points).prod(-1)


def bumpy_normals(points):
    slopes = [bumpy(points + 1e-4 * step) - bumpy(points - 1e-4 * step) for step in np.eye(3)]
    return trimesh.unitize(np.stack(slopes, -1))


def sound_mesh(prop):
    """The prop as an importer that welds by position sees it, having checked that it is a clean solid."""
    mesh = trimesh.Trimesh(prop.vertices, prop.faces, process=True)
    part = trimesh.graph.connected_component_labels(mesh.face_adjacency, len(mesh.faces))
    assert len(mesh.vertices) == len(prop.vertices) == len(np.unique(prop.faces))
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert (np.bincount(part, np.linalg.det(mesh.triangles - mesh.centroid)) > 0).all()
    assert (mesh.area_faces > 1e-10 * mesh.extents.max() ** 2).all()
    return mesh


def block(points, half_sides, centre=(0, 0, 0)):
    return (np.abs(points - centre) - half_sides).max(-1)


def table(points):
    """A slab on four square legs."""
    folded = np.concatenate([np.abs(points[..., :2]), points[..., 2:]], -1)
    legs = block(folded, (0.06, 0.06, 0.3), (0.33, 0.18, -0.1))
    return np.minimum(legs, block(points, (0.45, 0.3, 0.07), (0, 0, 0.2)))


def turned(mesh, degrees, axis=(0, 0, 1)):
    return trimesh.transform_points(mesh[0], trimesh.transformations.rotation_matrix(np.radians(degrees), axis)), mesh[
        1
    ]


def dense_box(sides=(1, 0.6, 0.8)):
    """Exactly flat faces and sharp creases, in 12,288 triangles."""
    mesh = trimesh.creation.box(sides).subdivide(iterations=5)
    return np.array(mesh.vertices), np.array(mesh.faces)


def texture_at(prop, weights, role="albedo"):
    """One point on each triangle, and the values that bilinear filtering shows there."""
    texture = np.asarray(Image.open(io.BytesIO(prop.textures[role]))) / 255
    u, v = (weights @ prop.uvs).T * len(texture)
    where = [len(texture) - v - 0.5, u - 0.5]
    values = [ndimage.map_coordinates(texture[..., c], where, order=1, mode="grid-wrap") for c in range(3)]
    return weights @ prop.vertices[prop.faces], np.stack(values, 1)


def colour_error(prop, weights=(1 / 3, 1 / 3, 1 / 3)):
    """How far each triangle's colour is from the rainbow's."""
    points, colours = texture_at(prop, weights)
    points = trimesh.transform_points(points, np.linalg.inv(prop.placement))
    return np.abs(colours - to_srgb(rainbow(torch.from_numpy(points)).numpy())).max(1)
