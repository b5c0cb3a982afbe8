"""usage: dynfew relabel --gallery=FILE (--label=OLD | --strangers) --to=NEW [EXAMPLE_ID...]

Moves the examples with these ids to NEW. Without ids it renames the class or, if NEW exists,
merges the two.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "The class that the examples are in.", values)
    flags.DEFINE_bool("strangers", False, "They are counter-examples.", values)
    flags.DEFINE_string("to", None, "The class to move them to.", values)
    flags.DEFINE_bool("defects", False, "In an inspection: --to is a kind of defect.", values)
    flags.DEFINE_bool("inspection", False, "In an inspection: --to is a product.", values)


def run(values: flags.FlagValues, ids: list[str]) -> None:
    gallery, others = dynfew.Gallery(values.gallery), options.given(values, "label")
    moved = gallery.relabel(values.label, ids=options.ids_of(ids), **others)
    print(f"{moved} relabelled")


COMMAND = Command(__doc__, define, run, required=["gallery", "to"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
