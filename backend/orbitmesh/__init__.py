"""One picture and a camera path become a closed, textured prop."""
