"""Views and a shape to a material: colour without the light, roughness, metalness and occlusion."""
