"""What the backend and the Blender add-on share. Imports only the standard library, numpy and pyzmq."""

__version__ = "0.1.0"
