"""Migrate the document of an older model format, one version at a time.

A migration operates on plain data only. Its constants are those of the old release, and must not
follow later changes of the defaults.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

type Document = dict[str, Any]


def _migrate_version_1(model: Document, arrays: Mapping[str, NDArray[Any]]) -> Document:
    """Convert `model` to format 2, adding the prediction constants that format 1 did not store."""
    encoder = model["encoder"]
    tree = dict(model["hierarchy"])
    settings = encoder["extractor"]["settings"]
    scale = encoder["extractor"]["scale"]
    octaves_below_base = min(1.5, max(0.0, math.log2(16 / scale)))
    edges = encoder["edges"]
    borders = {"step": 3 * (edges["mean_step"] * (1 + 1.5 * octaves_below_base)), "sigma": 0.6}
    spread, reach = (0.33, 5.0) if encoder["source"]["n_axes"] == 2 else (0.2, 2.5)
    icm = {"kind": "icm", "icm": {"rounds": 3, "sigma": 3.0, "coupling": 12.0}}
    potts = {
        "kind": "potts",
        "edges": edges | {"steepness": 1.4, "least": 0.1},
        "sweeps": {"spread": spread, "reach": reach, "fade": 0.35, "feedback": 0.2},
        "floor": 0.02,
        "exclusivity": 0.3,
        "sharpness": 2.0,
    }
    exposure = {"worthwhile": 0.12, "far": 1.5, "poor": 0.5, "slight": 0.4, "textures": 1.55}
    predictor = {
        "exposure": exposure if settings["match_exposure"] else None,
        "clusters": {
            "extractor": _migrate_extractor_version_1(encoder, octaves_below_base, arrays),
            "mixture": _rename_key(encoder["mixture"], "frame", "space"),
            "full_mixture": encoder["plain"] and _rename_key(encoder["plain"], "frame", "space"),
            "appearance": encoder["traits"],
            "least_density": encoder["least_density"],
        },
        "sigma": settings["sigma"] or 1.25 * scale,
        "labeller": (icm if settings["method"] == "paper" else potts) | {"borders": borders},
        "doubt": {
            "posterior": 0.3,
            "shared": 0.15,
            "region_width": 0.5,
            "boundary": 0.4,
            "boundary_width": 0.375,
            "unlikely_share": 0.25,
        },
    }
    styles = tree.pop("styles")
    tree["odds_scale"] = 3.0 if tree.pop("is_guess") else None
    # A class without a style had the default colour of its id in format 1's palette.
    colours = dict(enumerate(["f28e2b", "59b85a", "e1447a", "9a6ae1", "3fd8d0", "f5ec5a"], 2))
    styles += [
        {"id": class_id, "name": f"Class {class_id}", "colour": f"#{colour}", "background": False}
        for class_id, colour in colours.items()
        if class_id in tree["ids"] and all(style["id"] != class_id for style in styles)
    ]
    return {"settings": settings, "predictor": predictor, "tree": tree, "styles": styles}


def _migrate_extractor_version_1(
    encoder: Document, octaves_below_base: float, arrays: Mapping[str, NDArray[Any]]
) -> Document:
    """Return the format 2 record of the feature extractor in `encoder`."""
    old = encoder["extractor"]
    scale = old["scale"]
    settings = old["settings"]
    normalisation = old["tones"]
    scale_factor = max(1.0, scale / 16)
    max_sigma = old["bands"][-1]["sigma"]
    rotation_invariant = settings["rotation_invariant"]
    ignore_brightness = settings["ignore_brightness"]
    gabor = {
        "bands": old["bands"],
        "floor": None,
        "smoothing": 0,
        "flat_radius": 0,
        "rotation_invariant": rotation_invariant,
        "ignore_brightness": ignore_brightness,
    }
    paper = {
        "image": encoder["source"] | {"hides_overlays": False},
        "normalisation": _rename_key(normalisation, "carriers", "filtered"),
        "scale": scale,
        "bin_size": scale_factor,
        "cell_size": scale_factor,
        "level_blur": 0,
        "border": 0,
        "least_weight": 0.1,
        "gabor": gabor,
        "levels": [],
        "projection": old["projection"],
    }
    if settings["method"] == "paper":
        return paper
    log_parameters = {"floor": 0.02, "smoothing": scale_factor * 2.1}
    polarity = log_parameters | {"grains": [scale_factor * grain for grain in (0.8, 1.8, 4.0)]}
    has_hue_detail = normalisation["is_colour"] and len(arrays[normalisation["carriers"]]) == 1
    hue_channels = [1, 2] if normalisation["is_colour"] else []
    return paper | {
        "cell_size": min(2 * scale_factor, scale / 3),
        "level_blur": min(scale_factor * (1 + octaves_below_base / 2), scale / 3.5),
        "border": max_sigma,
        "gabor": gabor | log_parameters | {"flat_radius": 1.5 * max_sigma},
        "polarity": polarity if rotation_invariant and not octaves_below_base else None,
        "hue_detail": log_parameters | {"ridge": 4 * scale_factor}
        if has_hue_detail and not ignore_brightness
        else None,
        "levels": hue_channels
        if ignore_brightness
        else list(range(len(arrays[normalisation["mix"]]))),
    }


def _rename_key(record: Document, old: str, new: str) -> Document:
    return {new if key == old else key: value for key, value in record.items()}


MIGRATIONS: dict[int, Callable[[Document, Mapping[str, NDArray[Any]]], Document]] = {
    1: _migrate_version_1
}
"""For each old format version, the migration to the next version."""
