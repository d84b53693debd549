"""Cameras and their views, colour, mesh arithmetic, rasterisers and the hash-grid encoder."""
