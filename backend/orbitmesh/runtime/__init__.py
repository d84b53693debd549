"""The machine that the work runs on: its devices, files and model weights, and how it fails."""
