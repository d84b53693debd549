"""Texture coordinates that can be painted on: few charts, none mirrored, stretched or overlapping."""
