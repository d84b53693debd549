"""Every encoder is held to Instant-NGP's definition, written out one corner at a time."""

from itertools import product

import torch

from orbitmesh.render.hashgrid import BASE_RESOLUTION, FEATURES, LEVELS, LOG2_TABLE, HashGrid


def by_definition(table, points):
    features, start = [], 0
    for level in range(LEVELS):
        resolution = BASE_RESOLUTION * 2**level
        size = min(resolution**3, 2**LOG2_TABLE)
        position = points * 0.95 * (resolution - 1) + 0.5
        cell, total = position.floor().long(), 0
        for corner in map(torch.tensor, product((0, 1), repeat=3)):
            x, y, z = (cell + corner).T
            index = (
                x + (y + z * resolution) * resolution if size == resolution**3 else x ^ y * 2654435761 ^ z * 805459861
            )
            weight = (1 - (position - cell - corner).abs()).prod(1, keepdim=True)
            total = total + weight * table.view(-1, FEATURES)[start + index % size]
        features.append(total)
        start += size
    return torch.cat(features, 1)


def test_values_and_both_gradients_follow_the_definition(device):
    generator = torch.Generator().manual_seed(0)
    grid = HashGrid(device, generator)
    table = torch.randn(grid.encoding.params.shape, generator=generator, requires_grad=True)
    grid.encoding.params.data.copy_(table.detach())
    points = torch.rand(256, 3, generator=generator).requires_grad_()
    pull = torch.randn(256, LEVELS * FEATURES, generator=generator)

    ours, expected = grid(points.to(device)).cpu(), by_definition(table, points)
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)
    by_point, by_table = torch.autograd.grad(ours, [points, grid.encoding.params], pull)
    expected_by_point, expected_by_table = torch.autograd.grad(expected, [points, table], pull)
    torch.testing.assert_close(by_table.cpu(), expected_by_table, atol=1e-3, rtol=0)
    torch.testing.assert_close(by_point, expected_by_point, atol=0.5, rtol=1e-3)  # values reach a thousand
