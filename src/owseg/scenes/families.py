"""Groups of like objects, and how they lie in a scene."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageOps

from owseg.scenes.canvas import SceneCanvas, Shadow, paste_with_shadow
from owseg.scenes.library import Library
from owseg.scenes.shapes import drawn_objects, tray

VARIANTS = 6
CUTOUT_TRIES = 20
LARGEST_ENLARGEMENT = 2.2
MOST_OBJECTS = 130

Points = NDArray[np.float64]


def family(
    library: Library, random: Generator, length: float, drawn_share: float
) -> list[Image.Image]:
    """Return a few RGBA objects of one kind, which look sharp at `length` pixels.

    They are drawn shapes with a probability of `drawn_share`, or if no cut-out will do.
    """
    if random.random() >= drawn_share:
        for _ in range(CUTOUT_TRIES):
            cutouts = library.cutouts(random, VARIANTS)
            if sharp := [
                each for each in cutouts if max(each.size) * LARGEST_ENLARGEMENT >= length
            ]:
                return sharp
    return drawn_objects(
        library, random, max(24, round(1.3 * length)), VARIANTS if length < 120 else 2
    )


def varied(
    members: list[Image.Image], random: Generator, length: float, angle: float
) -> Image.Image:
    """Pick a member, and resize, mirror, tint and turn it."""
    member = members[random.integers(len(members))]
    extent = np.multiply(member.size, length / max(member.size)) * random.uniform(0.9, 1.1, 2)
    member = member.resize(np.ceil(extent).astype(int).tolist(), Image.Resampling.BICUBIC)
    gains = [*(random.uniform(0.75, 1.2) * random.uniform(0.95, 1.05, 3)), 1]
    member = Image.fromarray((np.asarray(member) * gains).clip(0, 255).astype(np.uint8))
    member = ImageOps.mirror(member) if random.random() < 0.5 else member
    return member.rotate(angle, Image.Resampling.BICUBIC, expand=True)


def scatter(
    canvas: SceneCanvas, library: Library, random: Generator, drawn_share: float, room: float
) -> None:
    """Paste like objects, or a mixture, which together cover up to `room` of the canvas."""
    size = np.array(canvas.image.size)
    length = size.max() * np.exp(random.uniform(np.log(0.025), np.log(0.55)))
    count = room * random.uniform(0.15, 1) * size.prod() / (0.4 * length**2)
    count = round(np.clip(count, 1, min(room, 1) * random.uniform(10, MOST_OBJECTS)))
    kinds = min(count, 6) if random.random() < 0.3 else 1
    families = [family(library, random, length, drawn_share) for _ in range(kinds)]
    layout = random.choice(["apart", "heaped", "rows"], p=[0.45, 0.35, 0.2])
    angle, spread = random.uniform(0, 360), random.uniform(0.05, 0.45)
    for centre in LAYOUTS[layout](random, size, length, count):
        own_length = length * np.exp(random.normal(0, 0.05 if layout == "rows" else spread))
        own_angle = angle + random.normal(0, 3) if layout == "rows" else random.uniform(0, 360)
        members = families[random.integers(kinds)]
        canvas.paste(varied(members, random, np.clip(own_length, 6, size.max()), own_angle), centre)


def serve_dishes(
    canvas: SceneCanvas, library: Library, random: Generator, drawn_share: float
) -> None:
    """Paste a few large objects that consist of many pieces, most of them on a plate."""
    size = np.array(canvas.image.size)
    length = size.max() * random.uniform(0.25, 0.55)
    for centre in _apart(random, size * 0.7, 1.2 * length, int(random.integers(1, 5))):
        centre = centre + size * 0.15
        if random.random() < 0.75:
            canvas.paste(tray(library, random, round(1.15 * length)), centre)
        heaps = int(random.integers(1, 3))
        for position in _apart(random, np.full(2, 0.4 * length), 0.4 * length, heaps):
            heap_length = length * random.uniform(0.6, 1.1) / heaps**0.5
            heap = _heap(library, random, drawn_share, heap_length)
            canvas.paste(heap, centre + (position - 0.2 * length) * (heaps - 0.7))


def _heap(library: Library, random: Generator, drawn_share: float, length: float) -> Image.Image:
    """Pile pieces of one or a few kinds into one RGBA object with a lumpy outline."""
    piece = length * np.exp(random.uniform(np.log(0.08), np.log(0.35)))
    kinds = [family(library, random, piece, drawn_share) for _ in range(random.choice([1, 1, 3]))]
    pieces = [
        varied(kinds[i % len(kinds)], random, piece, random.uniform(0, 360)) for i in range(24)
    ]
    side = round(length + piece)
    heap, alpha = Image.new("RGB", (side, side)), Image.new("L", (side, side))
    shadow = Shadow(random.uniform(0.15, 0.5), np.full(2, 0.05))
    lumps = random.uniform(-0.35, 0.35, (3, 2))
    radii = (length - piece) / 2 * random.uniform(0.75, 1, 2)
    for _ in range(round(random.uniform(1.5, 3.5) * (length / piece) ** 2)):
        cutout, angle = pieces[random.integers(len(pieces))], random.uniform(0, 2 * np.pi)
        in_lump = 0.7 * np.sqrt(random.random()) * np.array([np.cos(angle), np.sin(angle)])
        offset = radii * (random.choice(lumps) + in_lump)
        left, top = (offset + np.subtract(side, cutout.size) / 2).astype(int).tolist()
        paste_with_shadow(heap, cutout, (left, top), shadow)
        alpha.paste(255, (left, top), cutout)
    heap.putalpha(alpha)
    return heap


def _apart(random: Generator, size: Points, length: float, count: int) -> Iterator[Points]:
    """Yield random positions, each the farthest of a few tries from the earlier ones."""
    taken = np.full((1, 2), -1e6)
    for _ in range(count):
        tries = random.uniform(0.04 * size, 0.96 * size, (8, 2))
        gaps = np.linalg.norm(tries[:, None] - taken, axis=2).min(axis=1)
        taken = np.vstack([taken, tries[gaps.clip(max=length).argmax()]])
        yield taken[-1]


def _heaped(random: Generator, size: Points, length: float, count: int) -> Iterator[Points]:
    """Yield positions in clusters, where each object touches or partly hides an earlier one."""
    taken = random.uniform(0.1 * size, 0.9 * size, (random.integers(1, 2 + count // 8), 2))
    reach = length * random.uniform(0.45, 0.9)
    for _ in range(count):
        steps = random.normal(size=(6, 2))
        steps *= reach / np.linalg.norm(steps, axis=1, keepdims=True)
        tries = (taken[random.integers(len(taken), size=6)] + steps).clip(0, size)
        gaps = np.linalg.norm(tries[:, None] - taken, axis=2).min(axis=1)
        taken = np.vstack([taken, tries[gaps.argmax()]])
        yield taken[-1]


def _rows(random: Generator, size: Points, length: float, count: int) -> Iterator[Points]:
    """Yield the positions of a regular grid, which is turned at random."""
    columns = random.integers(max(1, int(count**0.5)), min(count, 14) + 1)
    grid = np.stack(np.divmod(np.arange(count), columns), axis=1)
    cells = grid * length * random.uniform(0.7, 1.5, 2)
    angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    yield from (cells - cells.mean(axis=0)) @ turn + size * random.uniform(0.35, 0.65, 2)


LAYOUTS = {"apart": _apart, "heaped": _heaped, "rows": _rows}
