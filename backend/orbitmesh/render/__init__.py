"""Cameras, rasterisers and the hash-grid encoder."""
