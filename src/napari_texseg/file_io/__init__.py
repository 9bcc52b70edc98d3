"""Image and annotation readers, calibration, and label writers."""
