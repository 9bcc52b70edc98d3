"""Synchronisation of a session with the layers, camera and cursor of a napari viewer."""
