"""Sample images that are available offline."""

import numpy as np
from numpy.typing import NDArray

from . import synthetic


def mosaic() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Generate a colour mosaic of five textures.

    Returns
    -------
    image : numpy.ndarray
        A 512 x 512 RGB image.
    truth : numpy.ndarray
        The ground-truth class IDs, from 1 to 5.
    """
    textures = ("gravel", "lamellae", "maze", "weave", "spots")
    return synthetic.mosaic((512, 512), 5, seed=1, colour=True, textures=textures)


def micrograph() -> NDArray[np.uint8]:
    """Load scikit-image's micrograph of colonic glands, stained with DAB and haematoxylin.

    Returns
    -------
    numpy.ndarray
        A 512 x 512 RGB image.
    """
    from skimage import data

    return np.asarray(data.immunohistochemistry())


def striped_scene() -> NDArray[np.uint8]:
    """Generate striped objects on grass. The stripes span several clusters of one class.

    Returns
    -------
    numpy.ndarray
        A 192 x 288 greyscale image.
    """
    image, _ = synthetic.striped_scene()
    return image
