"""The validation panels: spot check, comparison with an annotation, and group summary."""
