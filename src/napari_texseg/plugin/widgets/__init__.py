"""The views that make up the dock widget."""
