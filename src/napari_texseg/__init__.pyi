import os

from . import io as io
from . import samples as samples
from . import synthetic as synthetic
from .image.raster import Raster as Raster
from .measuring import measure as measure
from .measuring import write_csv as write_csv
from .measuring.gallery import typical_patches as typical_patches
from .model import TextureModel as TextureModel
from .pipeline import fit as fit
from .pipeline import segment as segment
from .settings import Settings as Settings
from .support.version import __version__ as __version__

def load(path: str | os.PathLike[str]) -> TextureModel: ...
