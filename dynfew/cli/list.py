"""usage: dynfew list --gallery=FILE [--label=NAME]

Shows a gallery's classes and settings, or one class's examples and their ids.
"""

import dataclasses

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import print_json, print_table, printable


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "Show this class's examples.", values)
    options.define_format(values, "json")


def run(values: flags.FlagValues, _: list[str]) -> None:
    gallery, as_json = dynfew.Gallery(values.gallery), values.format == "json"
    if values.label is None:
        summary = dataclasses.asdict(gallery.summary())
        if as_json:
            print_json({"classes": gallery.classes()} | summary)
        else:
            print_table(["label", "examples"], gallery.classes().items())
            print()
            for name, value in summary.items():
                print(printable(f"{name.replace('_', ' ')}: {'-' if value is None else value}"))
        return
    examples = gallery.examples(values.label)
    if as_json:
        listed = [{"id": example.id, "path": example.path} for example in examples]
        print_json({"label": examples[0].label, "examples": listed})
    else:
        print_table(["id", "path"], [(example.id, example.path or "-") for example in examples])


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
