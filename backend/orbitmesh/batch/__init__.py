"""Many pictures to many props, on this machine's GPUs, a server or a Ray cluster."""
