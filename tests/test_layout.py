"""Imports point one way."""

import ast
from pathlib import Path

import dynfew

PACKAGE = Path(dynfew.__file__).parent
# Each may import from itself and from those before it. Loose files are below all of them.
LAYERS = [
    "base",
    "images",
    "sources",
    "backbones",
    "model",
    "training",
    "gallery",
    "labelling",
    "serving",
    "api",
    "cli",
]
# By the files' pattern: what they may import from the folders, beside the package's public names.
BESIDE_THE_API = {
    "cli/*.py": ("cli.", "base.", "sources.layout.Layout", "training.evaluation.benchmark.Result"),
    "cli/demo.py": (
        "training.glyphs.",
        "images.reading.",
        "sources.folders.",
    ),  # It makes its data.
    "cli/review.py": ("labelling.review.server.",),
    "labelling/review/*.py": ("labelling.", "base.", "images.", "sources."),
}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def rank(parts):
    return LAYERS.index(parts[0]) if parts[0] in LAYERS else -1


def test_every_folder_is_a_layer_and_imports_only_from_below():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == {*LAYERS}
    for file in {*PACKAGE.rglob("*.py")} - {PACKAGE / "__init__.py"}:
        own = rank(file.relative_to(PACKAGE).parts)
        above = [
            x for x in imports(file) if x.startswith("dynfew.") and rank(x.split(".")[1:]) > own
        ]
        assert not above, file


def test_the_commands_and_the_page_do_their_work_through_the_public_api():
    for file in {file for pattern in BESIDE_THE_API for file in PACKAGE.glob(pattern)}:
        allowed = tuple(
            x for pattern, own in BESIDE_THE_API.items() if file.match(pattern) for x in own
        )
        inner = [x.removeprefix("dynfew.") for x in imports(file) if x.startswith("dynfew.")]
        assert not [x for x in inner if rank(x.split(".")) >= 0 and not x.startswith(allowed)], file


def test_only_one_file_imports_tensorflow():
    files = [x.name for x in PACKAGE.rglob("*.py") if "tensorflow" in imports(x)]
    assert files == ["runtime.py"]
