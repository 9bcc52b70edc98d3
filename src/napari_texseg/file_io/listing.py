"""Enumerate the images in files and directories, and the files of each image."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path

from ..core.errors import InputError, convert_read_errors
from .channel_patterns import expand_channel_pattern, is_channel_pattern
from .images import DEFAULT_READ_OPTIONS, ReadOptions, StrPath
from .readers import slices
from .refs import ImageRef, get_natural_sort_key
from .series import list_file_series, open_stored_image


def list_images(path: StrPath) -> list[ImageRef]:
    """List the images in a file: its scenes, positions, series or wells.

    Parameters
    ----------
    path
        An image file, a Zarr directory or a directory of slices.

    Returns
    -------
    list of ImageRef
        The images, excluding thumbnails and slide labels. An unreadable file is listed as one
        image, and `read_image` raises its error.

    Examples
    --------
    >>> import tifffile
    >>> with tifffile.TiffWriter("two.ome.tif") as tiff:
    ...     for name in ("left", "right"):
    ...         _ = tiff.write(np.zeros((64, 64), np.uint8), metadata={"Name": name})
    >>> [image.name for image in ts.io.list_images("two.ome.tif")]
    ['two.ome.tif [0 left]', 'two.ome.tif [1 right]']
    """
    try:
        refs = list_file_series(Path(path))
        series_counts = {file: len(list_file_series(file)) for file in {ref.path for ref in refs}}
    except InputError:
        return [ImageRef(Path(path))]
    return [ImageRef(ref.path) if series_counts[ref.path] == 1 else ref for ref in refs]


def collect_images(
    paths: Iterable[StrPath], options: ReadOptions = DEFAULT_READ_OPTIONS
) -> list[ImageRef]:
    """List the distinct images in several files. The slices of a DICOM series are one image.

    Parameters
    ----------
    paths
        The image files. A pattern such as ``data/*_{channel}.tif`` joins one file for each
        channel into an image.
    options
        `series` selects one image of each file. If `axes` has a Z or T before the axes of each
        file, the numbered files of a directory are one image.

    Returns
    -------
    list of ImageRef
        The images, in the order of `paths` and without duplicates.

    Examples
    --------
    >>> import tifffile
    >>> for name in ("z1.tif", "z2.tif"):
    ...     _ = tifffile.imwrite(name, np.zeros((48, 64), np.uint8))
    >>> (stack,) = ts.io.collect_images(["z1.tif", "z2.tif"], ts.io.ReadOptions(axes="ZYX"))
    >>> ts.io.read_image(stack).raster.shape
    (2, 48, 64)
    """
    files: list[Path] = []
    for path in map(Path, paths):
        matches = expand_channel_pattern(path) if is_channel_pattern(path) else [path]
        files += sorted(matches, key=get_natural_sort_key)
    ref_by_file = _map_slices_to_stacks(files, options)
    collected: list[ImageRef] = []
    for path in files:
        if path in ref_by_file:
            collected.append(ref_by_file[path])
            continue
        refs = list_images(path)
        if options.series is not None:
            selected = [ref for ref in refs if (ref.series or 0) == options.series]
            refs = selected or [ImageRef(path, options.series)]
        if len(refs) == 1 and refs[0].path != path:
            # Each file of a multi-file image may describe all the others, which is slow to parse.
            ref_by_file |= dict.fromkeys(list_source_files(refs[0]), refs[0])
        collected.extend(refs)
    return list(dict.fromkeys(collected))


def list_source_files(image: ImageRef | StrPath) -> list[Path]:
    """Return every file that `image` is read from, or the directory of a Zarr image.

    Examples
    --------
    >>> import tifffile
    >>> from napari_texseg.file_io.listing import list_source_files
    >>> _ = tifffile.imwrite("a.tif", np.zeros((48, 64), np.uint8))
    >>> [file.name for file in list_source_files("a.tif")]
    ['a.tif']
    """
    ref = ImageRef(Path(image)) if isinstance(image, str | PathLike) else image
    try:
        _, stored = open_stored_image(ref)
    except InputError:
        return [ref.path]
    return list(stored.files or [ref.path])


def _map_slices_to_stacks(files: list[Path], options: ReadOptions) -> dict[Path, ImageRef]:
    """Map each slice to its stack, for the stacks whose slices are all in `files`."""
    files_by_directory = defaultdict(set)
    for path in files:
        files_by_directory[path.parent].add(path)
    axes = (options.axes or "").upper()
    axis_count = len(axes.removesuffix("S")) if axes.startswith(("Z", "T")) else 0
    ref_by_file: dict[Path, ImageRef] = {}
    for directory, paths in files_by_directory.items():
        # If the directory is unreadable as stacks, the caller lists each file separately.
        with suppress(InputError), convert_read_errors(directory):
            may_be_stack = len(paths) > 1 and (axis_count > 2 or any(map(slices.is_dicom, paths)))
            stacks = slices.find_slice_series(directory) if may_be_stack else []
            for series, stack in enumerate(stacks):
                if not paths.issuperset(stack.files):
                    continue
                if stack.depths or _count_slice_axes(stack) < axis_count:
                    is_unique = len(stacks) == 1
                    ref = (
                        ImageRef(directory)
                        if is_unique
                        else ImageRef(directory, series, stack.title)
                    )
                    ref_by_file |= dict.fromkeys(stack.files, ref)
    return ref_by_file


def _count_slice_axes(stack: slices.SliceSeries) -> int:
    """Return the number of axes of each file of `stack`, excluding a colour axis."""
    calibration = slices.open_slice(stack.files[0]).calibration
    has_colour_axis = (calibration.axes or "").endswith("S")
    return len(calibration.shape) - int(has_colour_axis)
