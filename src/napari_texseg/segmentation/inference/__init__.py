"""Tiled inference: the posteriors, labels and uncertainty of image regions under a model."""
