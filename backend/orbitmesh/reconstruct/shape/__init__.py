"""Views to a shape: carving, the NeRF, DMTet, and sharpening."""
