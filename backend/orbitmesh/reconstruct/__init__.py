"""Views to a dense, coloured surface."""
