"""What each game engine expects of names and textures. The file writers and the add-on's export share it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Engine:
    hull_pattern: str  # a collision mesh's name, from its render mesh's name and its number
    levels_together: bool = False  # finds levels of detail by their names, in one file
    green_down: bool = False  # reads normal maps with -Y up, as DirectX does
    packed_map: str = "orm"  # or "mask": metalness, occlusion, nothing and smoothness

    def hull_name(self, mesh_name: str, number: int) -> str:
        return self.hull_pattern.format(name=mesh_name, number=number)

    def texture_role(self, role: str) -> str:
        """What one of a prop's textures is called once it is converted."""
        return {"orm": self.packed_map, "normal": "normal_dx" if self.green_down else "normal"}.get(role, role)

    def convert(self, role: str, pixels: np.ndarray) -> np.ndarray:
        """One of a prop's textures, uint8 [h, w, 3], as this engine reads it: [h, w, 3 or 4]."""
        red, green, blue = np.moveaxis(pixels, -1, 0)
        channels = {"normal_dx": [red, 255 - green, blue], "mask": [blue, red, 0 * red, 255 - green]}
        return np.stack(channels.get(self.texture_role(role), [red, green, blue]), -1)


CONVENTIONS: dict[str | None, Engine] = {
    None: Engine("{name}_collision_{number:02}"),
    "unity": Engine("{name}_collision_{number:02}", levels_together=True, packed_map="mask"),
    "unreal": Engine("UCX_{name}_{number:02}", green_down=True),
    "godot": Engine("{name}_{number:02}-convcolonly"),
}
