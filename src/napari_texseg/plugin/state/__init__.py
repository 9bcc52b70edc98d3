"""The state behind the widgets. It imports neither Qt nor napari, so tests can drive it."""
