"""SV3D, the video diffusion model that draws 21 views of a picture."""
