"""The backend that runs jobs for Blender and for `--backend`. Only its worker processes import torch."""
