"""The scenes that the constants are fitted to.

The public mosaics have one compact region for each class. So they are joined by scenes in which
textures recur, wind, cover most of the image or stand alone, made from generated textures and from
pieces of the public ones.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from fields import UNNUMBERED, generate_dataset, load_fields
from scipy.ndimage import (
    distance_transform_cdt,
    distance_transform_edt,
    gaussian_filter,
    map_coordinates,
)
from score import Case, load_cases

from napari_texseg import synthetic

_PHOTOGRAPHS = ("grass", "gravel", "brick")
PUBLIC = ("outex", "prague", "bsds")


def generate_scenes(root: Path) -> Iterator[Sequence[Case]]:
    """Yield each scene: one image, or several that are fitted together.

    The name of a scene that is cropped from a public dataset starts with the dataset's name.
    """
    yield from ([case] for case in _load_images(root))
    for name, images in load_fields(root).items():
        if name not in UNNUMBERED:
            yield from (images, images[:4], images[4:])
    yield from (generate_dataset(n, seed) for n in (2, 6, 10) for seed in range(6))


def _load_images(root: Path) -> Iterator[Case]:
    for images in load_fields(root).values():
        yield from images
    for dataset in PUBLIC:
        yield from load_cases(dataset, root)
    yield from _generate_layouts("generated", [None] * 30)
    yield from map(_generate_small_scene, range(40))
    for seed in range(10):
        yield Case("specimens", f"specimen{seed}", *_generate_specimen(seed))
        yield Case("zones", f"zones{seed}", *_generate_zones(seed))
        yield Case("phases", f"phases{seed}", *_generate_phases(seed))
    for seed in range(9):
        # Grass, gravel and brick are more alike than any generated textures.
        image, truth = synthetic.plain(
            seed=seed + 400, textures=np.roll(_PHOTOGRAPHS, seed // 5).tolist()
        )
        yield Case("photographs", f"plain{seed}", image, (truth,))
    yield from map(_generate_drift_scene, range(24))
    for seed in range(6):
        yield Case("parcels", f"parcels{seed}", *_generate_parcels(seed))
    for seed in range(8):
        yield Case("volumes", f"volume{seed}", *_generate_volume(seed))
    for seed, kind in enumerate((*synthetic.textures.KINDS, *synthetic.textures.PHOTOGRAPHS) * 3):
        side = (256, 512, 256)[seed % 3]
        picture = 128 + 32 * synthetic.generate_texture(kind, (side, side), seed + 100)
        yield Case("generated-single", kind, *_generate_single_texture(picture, seed // 3 % 2))
    for dataset in ("outex", "prague"):
        # Textures within one mosaic are known to differ.
        pieces = [
            found for case in load_cases(dataset, root) if len(found := _crop_textures(case)) >= 3
        ][::2]
        yield from _generate_layouts(f"{dataset}-recut", pieces[:15])
        for seed, (largest, *_) in enumerate(pieces[:10]):
            yield Case(
                f"{dataset}-single", f"single{seed}", *_generate_single_texture(largest, seed % 2)
            )


def _crop_textures(case: Case) -> list[np.ndarray]:
    """Return the largest square crop of each class that is large enough to show its texture."""
    squares = []
    for value in np.unique(case.truths[0]):
        depth = distance_transform_cdt(np.pad(case.truths[0] == value, 1))[1:-1, 1:-1]
        (row, column), half = np.unravel_index(depth.argmax(), depth.shape), depth.max() - 1
        if half >= 55:
            squares.append(case.image[row - half : row + half, column - half : column + half])
    return sorted(squares, key=len, reverse=True)


def _generate_layouts(dataset: str, choices: Sequence[list[np.ndarray] | None]) -> Iterator[Case]:
    for seed, textures in enumerate(choices):
        kind = ("mosaic", "board", "plain", "busy", "mosaic")[seed % 5]
        n_classes = min(3 + seed % 4, len(textures) if textures else 6)
        if kind == "mosaic":
            colour = seed % 2 == 1
            scene = synthetic.mosaic((512, 512), n_classes, seed, colour=colour, textures=textures)
        elif kind == "busy":
            scene = synthetic.paint(
                _generate_blobs((768, 768), n_classes, seed), seed, textures=textures
            )
        else:
            photographs = synthetic.load_photographs()
            own = [photographs[(seed // 5 + i) % 3] for i in range(3)] if seed < 15 else None
            make = synthetic.board if kind == "board" else synthetic.plain
            scene = make((768, 768), seed + 100, textures=textures or own)
        yield Case(dataset, f"{kind}{seed}", scene[0], (scene[1],))


def _generate_small_scene(seed: int) -> Case:
    """Return a small mosaic, in which boundaries cover a large fraction of the pixels."""
    side = (128, 192, 256, 256, 320)[seed % 5]
    n_classes = 2 + seed % 3 * (side > 200)
    image, truth = synthetic.mosaic((side, side), n_classes, seed + 200, thin_parts=False)
    return Case("generated", f"small{seed}", image, (truth,))


def _generate_drift_scene(seed: int) -> Case:
    """Return large regions whose texture orientation and scale vary slowly, as in perspective."""
    rng, shape = np.random.default_rng(seed + 300), (768, 768)
    places, textures = np.indices(shape, float), []
    for kind in rng.permutation(synthetic.textures.KINDS)[:3]:
        bend = rng.uniform(15, 45) * np.sin(
            places[::-1] / rng.uniform(150, 250) + rng.uniform(0, 6)
        )
        swell = rng.uniform(0, 25) * np.sin(places / 200 + rng.uniform(0, 6))
        field = 128 + 32 * synthetic.generate_texture(kind, shape, rng)
        textures.append(map_coordinates(field, places + bend + swell, mode="grid-wrap"))
    make = (synthetic.board, synthetic.plain)[seed % 2]
    image, truth = make(shape, seed + 300, textures=textures)
    return Case("generated", f"drifting{seed}", image, (truth,))


def _generate_blobs(
    shape: tuple[int, ...], n_classes: int, seed: int, width: float = 28
) -> np.ndarray:
    """Return many disconnected regions of each class, as in a tissue section or a landscape."""
    rng = np.random.default_rng(seed)
    fields = [synthetic.textures.generate_smooth_noise(shape, rng, width) for _ in range(n_classes)]
    return (np.argmax([field + rng.uniform(0, 0.8) for field in fields], axis=0) + 1).astype(
        np.uint8
    )


def _generate_specimen(seed: int) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Return textured objects of varying brightness on a flat, unevenly lit background."""
    rng, shape = np.random.default_rng(seed), (384, 384)

    def generate_noise(sigma: float) -> np.ndarray:
        return synthetic.textures.generate_smooth_noise(shape, rng, sigma)

    outline = generate_noise(rng.uniform(10, 30)) - rng.uniform(0.1, 0.9)
    truth = 1 + (outline > 0) * (1 + (generate_noise(45) > 0) * (seed % 3 == 0)).astype(np.uint8)
    image = (
        0.03 * generate_noise(90)[..., None]
        + rng.uniform(0.01, 0.06) * generate_noise(0.3)[..., None]
    )
    kinds = rng.permutation(["clouds", "spots", "cells", "gravel", "maze", "sand", "grass"])
    for value, kind in enumerate(kinds[: truth.max() - 1], start=2):
        body = (
            1
            + 0.2 * generate_noise(25)
            + rng.uniform(0.1, 0.35) * synthetic.generate_texture(kind, shape, rng)
        )
        body = gaussian_filter(body * (truth == value), rng.uniform(0.5, 1.5))
        glow = rng.uniform(0, 0.15) * gaussian_filter(body, 8)
        image = image + (body + glow)[..., None] * rng.uniform(0.4, 1, 3 if seed % 2 else 1)
    return np.squeeze(image if seed % 4 < 2 else 2 - image), (truth,)


def _generate_zones(seed: int) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Return curved bands with adjacent zones, on a background whose texture varies slowly.

    Glands, grain boundaries and rivers are like this: classes that lie along each other's whole
    length, and yet are not one patchy texture.
    """
    rng, shape = np.random.default_rng(seed), (480, 560)

    def generate_noise(sigma: float) -> np.ndarray:
        return synthetic.textures.generate_smooth_noise(shape, rng, sigma)

    def generate_speckles(size: float, rarity: np.ndarray | float) -> np.ndarray:
        return gaussian_filter((generate_noise(size) > rarity).astype(float), 0.6)

    field = generate_noise(rng.uniform(55, 90))
    depth = distance_transform_edt(np.abs(field) > 0.02) * (1 + 0.2 * generate_noise(30))
    wall, lining = rng.uniform(7, 22), rng.uniform(12, 26)
    truth = np.uint8(1) + (depth < wall + lining + 2 * generate_noise(4)) + (depth < wall)
    size, sign = rng.uniform(0.9, 2.4), rng.choice([-1, 1])
    drift = np.clip(0.5 + 0.25 * generate_noise(60), 0, 1)
    ground = drift * generate_speckles(size, 0.7 + 0.15 * generate_noise(25)) + (
        1 - drift
    ) * generate_speckles(1.5 * size, 0.8)
    fills = [
        sign * rng.uniform(0.7, 1.3) * ground,
        sign * rng.uniform(0.1, 0.5) * generate_speckles(size, 2)
        + rng.uniform(-0.1, 0.1)
        + 0.04 * generate_noise(1.5),
        rng.uniform(0, 0.06) * generate_noise(rng.uniform(0.7, 3)) - sign * rng.uniform(0.05, 0.3),
    ]
    image = gaussian_filter(np.choose(truth - 1, fills), 0.6) + 0.05 * generate_noise(80)
    image = image[..., None] * rng.uniform(0.6, 1, 3 if seed % 3 == 0 else 1)
    return np.squeeze(image + rng.uniform(0.03, 0.1) * generate_noise(0.35)[..., None]), (truth,)


def _generate_parcels(seed: int) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Return many parcels, whose colour, brightness and texture vary slightly within a class."""
    rng, shape, n_classes = np.random.default_rng(seed), (640, 640), 3 + seed % 3
    centres = rng.random(shape) < rng.uniform(50, 90) ** -2
    nearest = distance_transform_edt(~centres, return_distances=False, return_indices=True)
    plots = np.cumsum(centres).reshape(shape)[*nearest] - 1
    kinds = _generate_blobs(shape, n_classes, seed, width=45)[centres]
    truth, image = kinds[plots], np.zeros((*shape, 3))
    grains = rng.permutation(["clouds", "spots", "cells", "gravel", "sand", "grass", "fibres"])
    for value, grain in enumerate(grains[:n_classes], start=1):
        field = gaussian_filter(synthetic.generate_texture(grain, shape, rng), 0.5) * rng.uniform(
            3, 28
        )
        turned = np.where((rng.random(len(kinds)) < 0.3)[plots], np.rot90(field), field)
        tints = rng.uniform(70, 170) + rng.normal(0, 16, 3) + rng.normal(0, 2.5, (len(kinds), 3))
        tints += rng.normal(0, 7, (len(kinds), 1))
        fill = tints[plots] + (turned * rng.uniform(0.75, 1.3, len(kinds))[plots])[..., None]
        image[truth == value] = fill[truth == value]
    return gaussian_filter(image, (0.5, 0.5, 0)) + rng.normal(0, 2, (*shape, 1)), (truth,)


def _generate_phases(seed: int) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Return two or three finely interleaved phases that differ in brightness or colour."""
    rng, shape, n_classes = np.random.default_rng(seed), (224, 224), 2 + seed // 2 % 2
    truth = _generate_blobs(shape, n_classes, seed, width=(2.5, 3, 5, 6, 9)[seed % 5])
    levels = np.stack([rng.permutation(n_classes) for _ in range(3 if seed % 2 else 1)], axis=1)
    image = gaussian_filter(levels[truth - 1] * rng.uniform(0.7, 1, levels.shape[1]), (0.6, 0.6, 0))
    image += 0.05 * synthetic.textures.generate_smooth_noise(shape, rng, 20)[..., None]
    return np.squeeze(image + rng.normal(0, rng.uniform(0.05, 0.3), image.shape)), (truth,)


def _generate_volume(seed: int) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Return a volume of blobs with one to four filtered-noise textures."""
    rng, shape, n_classes = np.random.default_rng(seed), (64, 128, 128), 1 + seed % 4
    truth = _generate_blobs(shape, n_classes, seed)
    image = 0.3 * rng.standard_normal(shape)
    for value in range(1, n_classes + 1):
        wave = rng.uniform(-0.22, 0.22, 3)
        fill = synthetic.textures.generate_band_noise(shape, rng, wave, rng.uniform(0.02, 0.08))
        image += (truth == value) * (fill + rng.uniform(0, 2) * (seed > 3))
    return image, (truth,)


def _generate_single_texture(
    picture: np.ndarray, is_shaded: int
) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Return one texture with uniform illumination or an illumination gradient."""
    light = np.linspace(1, 0.7 if is_shaded else 1, len(picture))
    return (picture.T * light).T, (np.ones(picture.shape[:2], np.uint8),)
