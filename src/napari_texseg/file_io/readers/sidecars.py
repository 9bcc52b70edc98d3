"""Detect the sidecar files that add a georeference or a mask to an image."""

from pathlib import Path

from .stored import StoredImage


def apply_sidecars(image: StoredImage, path: Path, has_gdal_tags: bool = False) -> StoredImage:
    """Return `image` with GDAL's metadata if its file `path` has a sidecar or `has_gdal_tags`."""
    extension = path.suffix[1:].lower()
    world_extensions = [f"{extension[:1]}{extension[-1:]}w", f"{extension}w", "wld"]
    world_extensions += [world_extension.upper() for world_extension in world_extensions]
    names = [f"{path.stem}.{world_extension}" for world_extension in world_extensions]
    names += [f"{path.name}.msk", f"{path.name}.aux.xml"]
    if not has_gdal_tags and not any(_is_file(path.parent / name) for name in names):
        return image
    from .gdal import apply_gdal_metadata

    return apply_gdal_metadata(image, path)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # the name is too long for the file system
        return False
