"""Parse the images that an OME-TIFF describes, and the files that contain each."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from ..calibration import Lengths, parse_number
from ..pyramid_buffer import SOFTWARE_NAME


@dataclass(frozen=True)
class OmeImage:
    """One Image element. `files` contain its pixels, and `metadata_file` contains the XML."""

    root: Element
    element: Element
    files: tuple[Path, ...]
    metadata_file: Path

    @property
    def title(self) -> str:
        """The image's name."""
        return self.element.get("Name", "")

    @property
    def lengths(self) -> Lengths:
        """The pixel size."""
        return self._parse_lengths("{*}Pixels", "PhysicalSize")

    @property
    def origin(self) -> Lengths:
        """The origin of our own labels. Stage positions from other programs are inconsistent."""
        is_own_output = self.root.get("Creator") == SOFTWARE_NAME
        return self._parse_lengths("{*}Pixels/{*}Plane", "Position") if is_own_output else {}

    @property
    def channel_names(self) -> list[str]:
        """The name of each channel, or else its dye."""
        channels = self.element.iterfind("{*}Pixels/{*}Channel")
        return [channel.get("Name") or channel.get("Fluor", "") for channel in channels]

    def build_xml(self) -> str:
        """Return a document with only this image, so that tifffile opens no other image's files."""
        root = Element(self.root.tag, UUID="this file")
        root.extend([self.element, *self.root.findall("{*}StructuredAnnotations")])
        return ElementTree.tostring(root, "unicode")

    def _parse_lengths(self, element_path: str, name: str) -> Lengths:
        element = self.element.find(element_path)
        return {
            axis: (parse_number(element.get(name + axis)), element.get(f"{name}{axis}Unit", "µm"))
            for axis in "ZYX"
            if element is not None and name + axis in element.attrib
        }


def parse_ome_images(tiff: tifffile.TiffFile, path: Path) -> list[OmeImage]:
    """Return all images of the file set of `tiff`, or none if the XML does not refer to `path`."""
    try:
        root = ElementTree.fromstring(tiff.ome_metadata or "")
    except ElementTree.ParseError:
        return []
    own_uuid = root.get("UUID")
    source = path
    if (binary_only := root.find("{*}BinaryOnly")) is not None:
        source = path.parent / binary_only.get("MetadataFile", "")
        if not source.is_file():
            return []
        root = ElementTree.fromstring(_read_xml(source))
    links = root.findall(".//{*}TiffData/{*}UUID")
    # A renamed file is still identified by its UUID, or by being the only file.
    is_single_file = source == path and len({link.get("FileName") for link in links}) == 1
    has_linked_uuid = any(link.text == own_uuid for link in links) and own_uuid is not None
    images = []
    for element in root.iterfind("{*}Image"):
        files: dict[str, None] = {}
        for tiff_data in element.iterfind("{*}Pixels/{*}TiffData"):
            name = path.name
            if (link := tiff_data.find("{*}UUID")) is not None:
                name = link.get("FileName", name)
                is_own_file = link.text == own_uuid if has_linked_uuid else name == path.name
                if is_single_file or is_own_file:
                    name = path.name
                    tiff_data.remove(link)
                link.text = name
            files[name] = None
        images.append(OmeImage(root, element, tuple(path.parent / name for name in files), source))
    return images if any(path in image.files for image in images) else []


def _read_xml(path: Path) -> str | bytes:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_bytes()
    with tifffile.TiffFile(path) as tiff:
        return tiff.ome_metadata or ""
