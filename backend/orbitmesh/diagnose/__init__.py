"""Checks of an installation: what is missing, and whether the whole path works."""
