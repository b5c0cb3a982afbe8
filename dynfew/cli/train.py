"""usage: dynfew train (--data=PATH | --dataset=NAME) --workdir=DIR

Trains a few-shot network, and keeps the step that validates best. The same command resumes.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.settings import TrainSettings


def define(values: flags.FlagValues) -> None:
    options.define_run(values, TrainSettings)


def run(values: flags.FlagValues, _: list[str]) -> None:
    settings = options.settings_of(values, TrainSettings)
    print(
        dynfew.train(
            options.data_of(values), values.workdir, **settings, **options.layout_of(values)
        )
    )


COMMAND = Command(__doc__, define, run, required=["workdir"])

if __name__ == "__main__":
    COMMAND.main()
