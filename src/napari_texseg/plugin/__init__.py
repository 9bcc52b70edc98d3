"""The napari plugin.

`widgets` and `checking` are the Qt views, `viewer` synchronises napari's layers with the session,
and `state` holds the session, which depends on neither Qt nor napari.
"""
