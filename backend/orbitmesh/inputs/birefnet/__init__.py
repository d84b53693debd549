"""BiRefNet (Zheng et al., 2024; MIT licence), the matting model. Modules are named as in its published weights."""
