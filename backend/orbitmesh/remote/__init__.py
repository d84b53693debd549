"""Running jobs on a server, for `--backend`. Nothing here imports torch."""
