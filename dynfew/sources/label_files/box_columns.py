"""Finds a table's boxes by their columns' names, and the size of the photos as they were drawn."""

import math
import re
from collections.abc import Callable, Collection

from dynfew.images.reading import Box
from dynfew.sources.label_files.boxes import Size
from dynfew.sources.label_files.cells import is_missing
from dynfew.sources.label_files.tables import Row, key_of

# The columns of a box, and how they give its left, top, right and bottom.
_BOXES: dict[str, Callable[[float, float, float, float], Box]] = {
    "left top right bottom": lambda left, top, right, bottom: (left, top, right, bottom),
    "left top w h": lambda x, y, w, h: (x, y, x + w, y + h),
    "cx cy w h": lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}
_MEANINGS = {
    name: meaning
    for meaning, names in {
        "left": "left x x0 x1 xmin minx xtl startx xstart",
        "top": "top y y0 y1 ymin miny ytl starty ystart",
        "right": "right x2 xmax maxx xbr endx xend",
        "bottom": "bottom y2 ymax maxy ybr endy yend",
        "cx": "cx xc xcenter xcentre centerx centrex",
        "cy": "cy yc ycenter ycentre centery centrey",
        "w": "w",
        "h": "h",
    }.items()
    for name in names.split()
}
_OF_THE_BOX = re.compile("^(boundingbox|bbox|box|roi|rect|region|crop)|(px|pixels?)$")
_OF_THE_PHOTO = re.compile("(image|img|im|photo|original|orig)(w|h)(idth|eight)?")
# Columns that declare a box in a form that is not read: beside a whole box, and without one.
_BEYOND_A_BOX = re.compile("angle|rotation|theta|x3|bx")
_PART_OF_A_BOX = re.compile("(bounding|b)box.*|boxes|polygons?|regionshape.*|[xy]m(in|ax)")
_ADVICE = "need the four columns xmin, ymin, xmax and ymax. For whole photos, give --noannotations"


def boxes_in(
    header: list[str], rows: list[Row], taken: Collection[int]
) -> tuple[list[tuple[Box | None, Size | None]], list[int]]:
    """Each row's box and size, and their columns. Those that are `taken` mean something else."""
    keys = ["" if index in taken else key_of(name) for index, name in enumerate(header)]
    columns = _meanings(keys)
    form = next((names for names in _BOXES if {*names.split()} <= columns.keys()), None)
    for index, key in enumerate(keys):
        is_declared = (_BEYOND_A_BOX if form else _PART_OF_A_BOX).fullmatch(key)
        if is_declared and any(cells[index].strip("0.,") for _, cells in rows):
            raise ValueError(f"boxes with a column `{header[index]}` {_ADVICE}")
    if form is None:
        return [(None, None)] * len(rows), []
    own = [columns[name] for name in form.split()]
    sizes = [columns.get(f"photo {x}", columns.get(x, -1)) for x in "wh"]
    sizes = [] if {*sizes} & {-1, *own} else sizes
    found: list[tuple[Box | None, Size | None]] = []
    for line, cells in rows:
        box, size = (numbers_of(line, [cells[index] for index in part]) for part in (own, sizes))
        found.append((_BOXES[form](*box) if box else None, (size[0], size[1]) if size else None))
    if all(_is_own_size(box, size) for box, size in found if box and size):
        found = [(box, None) for box, _ in found]
    return found, [*own, *sizes]


def _is_own_size(box: Box, size: Size) -> bool:
    """If that holds in every row, `width` and `height` are the box's and not the photo's."""
    return math.dist(size, (box[2] - box[0], box[3] - box[1])) <= 1.5


def _meanings(keys: list[str]) -> dict[str, int]:
    plain = [_OF_THE_BOX.sub("", key) for key in keys]
    if "x0" in plain:  # Then x1 and y1 are the far corner.
        plain = [{"x1": "right", "y1": "bottom"}.get(key, key) for key in plain]
    # Of two columns with one meaning the last counts, but a bare `x` or `y` may be any point.
    order = sorted(range(len(keys)), key=lambda index: keys[index] not in ("x", "y"))
    columns = {_MEANINGS[plain[index]]: index for index in order if plain[index] in _MEANINGS}
    for index, (key, short) in enumerate(zip(keys, plain, strict=True)):
        if of_photo := _OF_THE_PHOTO.fullmatch(key):
            columns[f"photo {of_photo[2]}"] = index
        elif short in ("width", "height"):
            # Beside `w` or `box_width`, a plain `width` is the photo's.
            is_photos = key == short and (short[0] in plain or plain.count(short) > 1)
            if keys.count(key) > 1:
                raise ValueError(f"the header row names `{key}` twice: call one image_{key}")
            columns[f"photo {short[0]}" if is_photos else short[0]] = index
    return columns


def numbers_of(line: int, cells: list[str]) -> list[float]:
    """Takes a decimal comma or point, and refuses one that could be grouping thousands."""
    cells = [] if all(map(is_missing, cells)) else cells
    has_integers = any(cell.isdecimal() and int(cell) > 1 for cell in cells)
    has_decimals = any(re.fullmatch(r"\d+[.,](\d\d?|\d{4,})|0[.,]\d+", cell) for cell in cells)
    grouped = r"[1-9][.,]\d{3}" if has_integers else r"[1-9],\d{3}"
    if not has_decimals and any(re.fullmatch(grouped, cell) for cell in cells):
        raise ValueError(f"the box on line {line} may have separators of thousands: {cells}")
    try:
        numbers = [_number(cell) for cell in cells] if any(cells) else []
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"the box on line {line} needs four numbers like 12 or 0.25, not {cells}")
    return numbers


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
