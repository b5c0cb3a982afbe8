"""One spelling for each label."""

import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from dynfew.base.escaping import printable
from dynfew.errors import DynfewError

# Where labelling tools and `dynfew sort` put what has no label.
UNSURE_FOLDER, UNKNOWN_FOLDER, DEFECTS_FOLDER = "_unsure", "_unknown", "_defects"
NO_CLASS = {UNSURE_FOLDER, UNKNOWN_FOLDER, DEFECTS_FOLDER, "no_label"}
NO_CLASS |= {f"{start}unlabel{end}" for start in ("", "_") for end in ("ed", "led")}

_END_PUNCTUATION = " .,;:!?。、"


def as_text(name: str | os.PathLike[str]) -> str:
    """Valid Unicode for a file name, with any undecodable bytes escaped."""
    try:
        return os.fspath(name).encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError as error:
        raise DynfewError(f"{name!a} is not valid Unicode text") from error


def as_label(name: str, known: Collection[str] = ()) -> str:
    """The `known` label that is meant, or else a tidy new one.

    Spaces at the ends, the width of characters and the way that accents are stored (macOS takes
    them apart, and keyboards do not) never make another class.
    """
    if not isinstance(name, str) or not name.strip():
        raise DynfewError(f"a label must be text that is not empty, not {name!r}")
    label = unicodedata.normalize("NFC", as_text(name))
    if label in known:
        return label
    return next((each for each in known if _narrow(each) == _narrow(label)), label.strip())


def spellings(names: Iterable[str], known: Collection[str], keep_apart: bool) -> dict[str, str]:
    """The label for each name. Names that may be slips for one another need `keep_apart`."""
    shown = {printable(label): label for label in known} | {label: label for label in known}
    tidy = {name: shown.get(name) or as_label(name) for name in names}
    chosen = {_narrow(x): x for x in sorted(tidy.values(), key=lambda x: x == _narrow(x))}
    chosen |= {_narrow(label): label for label in known}
    labels = {name: x if x in known else chosen[_narrow(x)] for name, x in tidy.items()}
    alike: dict[str, set[str]] = {}
    for label in (*labels.values(), *known):
        alike.setdefault(_narrow(label).casefold().strip(_END_PUNCTUATION) or label, set()).add(
            label
        )
    for group in alike.values():
        if len(group) > 1 and not keep_apart and not group <= {*known}:
            raise DynfewError(
                f"the labels {' and '.join(map(repr, sorted(group)))} differ only in case or "
                "punctuation: spell them alike or, if they are different classes, give "
                "--keep_spellings"
            )
    return labels


def _narrow(label: str) -> str:
    if label.isascii():
        return label.strip()
    return unicodedata.normalize("NFC", "".join(map(_usual_width, label))).strip()


def _usual_width(character: str) -> str:
    is_variant = unicodedata.decomposition(character).startswith(
        ("<wide>", "<narrow>", "<noBreak>")
    )
    return unicodedata.normalize("NFKC", character) if is_variant else character


def folder_names(labels: Iterable[str]) -> dict[str, str]:
    """A relative path for each label that is safe on every system, and that no other label has."""
    names: dict[str, str] = {}
    taken, labels = set[str](), set(labels)
    # One folder around all others would be read as a wrapper.
    share_a_start = len({label.partition("/")[0] for label in labels}) == 1
    for label in sorted(labels):
        parts = label.split("/")
        # A folder below a class's folder would be read as a part of that class.
        is_below_a_class = any("/".join(parts[:end]) in labels for end in range(1, len(parts)))
        is_nested = all(parts) and len(parts) < 5 and not (is_below_a_class or share_a_start)
        name = base = "/".join(map(_safe_name, parts if is_nested else [label]))
        for number in itertools.count(2):
            if name.casefold() not in taken:
                break
            name = f"{base}~{number}"
        names[label] = name
        taken.add(name.casefold())
    return names


def labels_of_folders(names: Collection[str]) -> dict[str, str]:
    """The inverse of `folder_names`, for names that are written exactly as that would do it."""
    folded, labels = {name.casefold() for name in names}, {}
    for name in names:
        base = re.sub(r"~\d+$", "", name)
        is_numbered = base not in names and base.casefold() in folded
        parts = ((part, unquote(part)) for part in (base if is_numbered else name).split("/"))
        labels[name] = "/".join(x if _safe_name(x) == part else part for part, x in parts)
    return labels


def _safe_name(text: str) -> str:
    """Percent-escapes what a file system forbids, hides, or what a reader would pass over."""

    def escaped(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    forbidden = r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]|^[. _#@$~-]|[. ]$|%(?=[0-9a-f]{2})'
    reserved = r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)|no_label$|unlabell?ed$)."
    name = re.sub(f"{forbidden}|{reserved}", escaped, text, flags=re.IGNORECASE)
    return name.encode()[:200].decode(errors="ignore").rstrip(". ")
