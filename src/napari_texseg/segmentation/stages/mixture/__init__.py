"""Clustering: a Gaussian mixture, initialised by k-means or bisection and fitted by EM."""
