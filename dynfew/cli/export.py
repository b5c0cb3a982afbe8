"""usage: dynfew export (--model=DIR | --gallery=FILE) --output=BASE

Writes a SavedModel for TF Serving to BASE/<next number>, and prints that path.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.settings import DEFAULT_SHOTS


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A work directory of `dynfew train`.", values)
    options.define_gallery(values)
    flags.DEFINE_string("output", None, "The model's base path on the server.", values)
    options.define_counts(values, "shots", DEFAULT_SHOTS, "Counts that get a shot_<n> signature.")


def run(values: flags.FlagValues, _: list[str]) -> None:
    if bool(values.model) == bool(values.gallery):
        raise dynfew.DynfewError("give either --model or --gallery")
    if values.model:
        print(dynfew.export(values.model, values.output, shots=values.shots))
    else:
        print(dynfew.Gallery(values.gallery).export(values.output, shots=values.shots))


COMMAND = Command(__doc__, define, run, required=["output"])

if __name__ == "__main__":
    COMMAND.main()
