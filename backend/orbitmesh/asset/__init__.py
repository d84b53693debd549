"""From a dense surface to a game-ready prop: clean-up, decimation, unwrapping, baking and export."""
