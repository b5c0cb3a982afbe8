"""usage: dynfew list --gallery=FILE [--label=NAME | --strangers | --dropped]

Shows a gallery's classes and settings, or one class's examples and their ids.
"""

import dataclasses
from typing import Any

from absl import flags

import dynfew
from dynfew.base.escaping import printable
from dynfew.base.storage import Json
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import print_json, print_table


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "Show this class's examples.", values)
    flags.DEFINE_bool("strangers", False, "Show the counter-examples.", values)
    flags.DEFINE_bool("dropped", False, "Show the examples that wait for undo or redo.", values)
    options.define_format(values, "json")


def run(values: flags.FlagValues, _: list[str]) -> None:
    gallery, as_json = dynfew.Gallery(values.gallery), values.format == "json"
    if values.dropped:
        options.refuse(values, "--dropped", "label", "strangers")
        _print_examples(gallery.dropped(), ["id", "label", "path", "box"], {}, as_json)
    elif values.label is not None or values.strangers:
        examples = gallery.examples(values.label, strangers=values.strangers)
        label = examples[0].label if examples else values.label  # as the gallery spells it
        heading = {} if values.strangers else {"label": label}
        _print_examples(examples, ["id", "path", "box"], heading, as_json)
    elif as_json:
        parts = {x: getattr(gallery, x)() for x in ("classes", "descriptions", "defects")}
        print_json(parts | dataclasses.asdict(gallery.summary()))
    else:
        described = gallery.descriptions()
        rows = [(*row, described.get(row[0], "")) for row in gallery.classes().items()]
        print_table(["label", "examples", "description" if described else ""], rows)
        print()
        if defects := gallery.defects():
            print_table(["defect", "examples"], defects.items())
            print()
        for name, value in dataclasses.asdict(gallery.summary()).items():
            print(printable(f"{name.replace('_', ' ')}: {'-' if value is None else value}"))


def _print_examples(examples: list[Any], columns: list[str], heading: Json, as_json: bool) -> None:
    if not any(example.box for example in examples):
        columns = columns[:-1]
    rows = [{name: getattr(example, name) for name in columns} for example in examples]
    if as_json:
        print_json(heading | {"examples": rows})
    else:
        print_table(columns, [[cell or "-" for cell in row.values()] for row in rows])


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
