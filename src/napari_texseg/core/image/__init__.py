"""The input image: pixels with their axes, units and mask."""
