"""The parts of a model, and the presets built from them."""
