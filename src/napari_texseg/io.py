"""The public functions for files: reading images, exporting labels and running batches."""

import lazy_loader

# The public names are listed in io.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub("napari_texseg", __file__)
