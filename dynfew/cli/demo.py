"""usage: dynfew demo [--workdir=DIR]

Renders characters as classes of unequal size, trains one network for all example counts, measures
it on unseen characters, exports it, and asks the export two questions. It downloads nothing.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import dynfew
from dynfew.cli.command import Command
from dynfew.cli.evaluate import print_results
from dynfew.cli.output import percent, print_table
from dynfew.errors import log, needing_extra
from dynfew.images.reading import encoded
from dynfew.sources.folders import read_classes

if TYPE_CHECKING:
    from dynfew.training.evaluation.benchmark import Result


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "workdir", "demo", "For the images, the model, the plot and the export.", values
    )
    flags.DEFINE_integer("steps", 200, "Training steps.", 0, flag_values=values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from dynfew.training.glyphs import write_glyphs

    workdir = Path(values.workdir)
    data, model = workdir / "glyphs", workdir / "model"
    log.info(f"rendering characters into {data}")
    write_glyphs(data)
    print(dynfew.train(data / "train", model, backbone="conv4", steps=values.steps))
    results = dynfew.evaluate(data / "test", model, ways=(1, 20), queries=3, episodes=100)
    print("\nOn characters that it has never seen:")
    print_results(results)
    try:
        with needing_extra("plots", "the plot"):
            _plot(results, workdir / "accuracy.png")
        print(f"\nplot: {workdir / 'accuracy.png'}")
    except dynfew.DynfewError as error:
        log.warning(error)
    exported = dynfew.export(model, workdir / "export")
    print(f"export: {exported}\n\nThe export, reloaded, answers:")
    _ask(exported, data / "test")


def _plot(results: Sequence["Result"], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    for ways, name in ((1, "Is it this character? (1-way)"), (20, "Which of 20 is it? (20-way)")):
        points = [(r.shots, 100 * r.accuracy, 100 * r.ci95) for r in results if r.ways == ways]
        shots, accuracy, interval = zip(*points, strict=True)
        axes.errorbar(shots, accuracy, interval, marker="o", capsize=3, label=name)
    axes.set(
        xticks=shots, xlabel="Examples of each class", ylabel="Accuracy (%), with 95% interval"
    )
    axes.set_title("One network, on unseen characters")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def _ask(exported: Path, data: Path) -> None:
    from dynfew.base.runtime import tf

    model = tf.saved_model.load(str(exported))
    classes = {label: paths for label, paths in read_classes(data).items() if len(paths) > 5}
    shown, other = list(classes)[:2]
    files = [encoded(path) for path in (*classes[shown][:6], classes[other][0])]
    features = model.signatures["embed"](images=tf.constant(files))["features"]
    rows = []
    for name, count in (("shot_2", 2), ("shot_5", 5)):
        answer = model.signatures[name](
            support=tf.stack([features[:count]] * 2), query=features[5:]
        )
        for query, probability in zip((shown, other), answer["probability"].numpy(), strict=True):
            rows.append((name, shown, query, percent(probability)))
    print_table(["signature", "examples of", "query", "same class?"], rows)


COMMAND = Command(__doc__, define, run)

if __name__ == "__main__":
    COMMAND.main()
