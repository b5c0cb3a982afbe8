"""usage: dynfew undo --gallery=FILE

Takes back the last change that `dynfew history` lists. Run it again for the one before, or
`dynfew redo` to make it again. What `dynfew remove` deleted stays deleted.
"""

from absl import flags

import dynfew
from dynfew.base.escaping import printable
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_bool("force", False, "Go past a removal, to the change before it.", values)
    flags.DEFINE_bool("dry_run", False, "Say what would be undone, and change nothing.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    change = dynfew.Gallery(values.gallery).undo(**options.given(values))
    verb = "dry run: would undo" if values.dry_run else "undid"
    print(printable(f"{verb} the {change.action} of {change.time}: {change.description}"))


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
