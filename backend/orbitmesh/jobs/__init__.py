"""Running jobs, whoever asked: the command line, a batch or the server."""
