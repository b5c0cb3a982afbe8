"""Finds good parts, defects and their masks in the layouts of inspection sets, such as MVTec's."""

import itertools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from dynfew.errors import DynfewError, log, some
from dynfew.images import decoding, reading
from dynfew.images.reading import SUFFIXES, ImageLike, Region
from dynfew.sources import inputs
from dynfew.sources.found import Found
from dynfew.sources.inputs import Images, LabelledImage, Source
from dynfew.sources.label_files.boxes import as_shares
from dynfew.sources.labels import DEFECTS_FOLDER, as_label
from dynfew.sources.layout import Layout, split_of
from dynfew.sources.masks import is_mask_folder, marked_box, masks_among
from dynfew.sources.walking import files_in, images_in

GOOD, DEFECTIVE = "good", "defective"  # the second is the kind of a defect that has no other


class Part(NamedTuple):
    file: Path
    product: str | None  # if a folder above it has a product's name
    defect: str | None  # its kind; None for a good part
    mask: Path | None


def _hold_good_parts(folders: Sequence[str], layout: Layout) -> bool:
    """`good/monday` does too."""
    return bool({GOOD, (layout.get("good_folder") or GOOD).lower()} & {*map(str.lower, folders)})


def parts_in(root: Path, products: Collection[str], layout: Layout) -> list[Part]:
    """The test parts. One is good if its folders say so, or its own is called after a product."""
    files, parts = images_in(root), dict[str | None, list[Part]]()
    masks, wanted, split = _masks(root, files), layout.get("split") or "test", None
    for file in files:
        folders = (Path(os.path.abspath(root)).name, *file.relative_to(root).parts[:-1])
        if splits := {*map(split_of, folders[1:])} - {None}:
            split = wanted
            if wanted != "all" and split_of(wanted) not in splits:
                continue
        *_, own = (name for name in folders if not split_of(name) or name == folders[0])
        # A product's folder lies above the splits, and may itself be called `normal`.
        inner = [*itertools.takewhile(lambda name: not split_of(name), reversed(folders))][::-1]
        product = next((name for name in reversed(folders) if name in products), None)
        is_good = own in products or _hold_good_parts(inner or [own], layout)
        above_split = next((a for a, b in itertools.pairwise(folders) if split_of(b)), None)
        part = Part(file, product, None if is_good else own, masks.get(file))
        parts.setdefault(above_split, []).append(part)
    others = [name for name, own in parts.items() if name and not any(x.product for x in own)]
    if others and parts.keys() & {*products}:
        log.warning(f"left out {some(others)}, which the gallery does not have as a product")
        parts = {name: own for name, own in parts.items() if name not in others}
    found = [*itertools.chain(*parts.values())]
    kinds = [(part.file, part.defect or part.product or GOOD) for part in found]
    Found([*kinds], "good parts and defects", split=split).announce(root)
    if found and all(part.defect for part in found):
        log.warning(
            f"no folder in {root} is called `good` or after a product, so all count as defects: "
            "--good_folder names another"
        )
    return found


def defects(
    images: Images, label: str | None, layout: Layout, known: Collection[str]
) -> list[Source]:
    """As for classes, but each is a whole photo, and its box or mask only marks the defect."""
    sources, good = [], 0
    layout = layout | {"good_folder": layout.get("good_folder") or GOOD}  # It needs no boxes.
    for given in itertools.chain(*map(_kinds_in, inputs.one_by_one(images))):
        is_listing = isinstance(given, str | os.PathLike) and not reading.is_image(Path(given))
        kind = label or (None if is_listing else DEFECTIVE)
        for source in inputs.labelled([given], kind, layout, known, False):
            files = [Path(each.path) for each in source.images if each.path]
            masks = _masks(source.path, files) if source.path and source.path.is_dir() else {}
            kept = [
                each
                for each in source.images
                if label or not _hold_good_parts(each.label.split("/"), layout)
            ]
            good += len(source.images) - len(kept)
            sources.append(Source(None, None, [_as_defect(each, masks) for each in kept]))
    if good:
        log.warning(f"passed over {good} good part(s) among the defects")
    if not (sources := [source for source in sources if source.images]):
        raise DynfewError("there are no defects to enrol")
    return sources


def product_above(path: str | None) -> str | None:
    """In MVTec's layout every product's parts are in a folder `train/good`, below its own."""
    folders = Path(path or "").parts[-4:-1]
    is_so = len(folders) == 3 and split_of(folders[1]) and folders[2] == "good"
    return as_label(folders[0]) if is_so else None


def _kinds_in(given: ImageLike) -> list[ImageLike]:
    """Where the defects are in the `_defects` of `sort` and `export`, or in MVTec's layout."""
    if not isinstance(given, str | os.PathLike) or not (folder := Path(given)).is_dir():
        return [given]
    if folder.name == DEFECTS_FOLDER:
        return [*sorted(folder.glob("*/"))]
    products = [folder, *sorted(folder.glob("*/"))]
    tests = [x / "test" for x in products if (x / "train/good").is_dir() and (x / "test").is_dir()]
    return [*tests] or [given]


def _as_defect(image: LabelledImage, masks: dict[Path, Path]) -> LabelledImage:
    content, spot = image.content, None
    if isinstance(content, Region):
        spot, content = content.box, content.file
    elif image.path and (mask := masks.get(Path(image.path))):
        spot = marked_box(mask)
    found = LabelledImage(image.label, content, image.position, role="defect")
    try:
        if spot and max(spot) >= 2:  # Only a box in pixels needs the photo's size.
            size, _ = decoding.upright_size(reading.encoded(content))
            spot = tuple(as_shares(spot, size).tolist())
        found.origin = image.path, spot
    except reading.UnreadableImageError as error:
        found.error = str(error)
    return found


def _masks(root: Path, photos: list[Path]) -> dict[Path, Path]:
    """By photo. A folder of masks may also lie beside `root`, or beside the folder above it."""
    top = Path(os.path.abspath(root))
    beside = [x for above in top.parents[:2] for x in above.glob("*/") if is_mask_folder(x)]
    files = [
        x for folder in (top, *beside) for x in files_in(folder) if x.suffix.lower() in SUFFIXES
    ]
    found = {
        photo: mask
        for mask, photo in masks_among(files, Path(os.path.commonpath([top, *beside]))).items()
    }
    return {photo: found[at] for photo in photos if (at := Path(os.path.abspath(photo))) in found}
