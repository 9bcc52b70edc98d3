"""Intensity normalisation: estimate a plane's exposure relative to the fitted images."""
