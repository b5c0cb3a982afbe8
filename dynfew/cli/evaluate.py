"""usage: dynfew evaluate (--data=PATH | --dataset=NAME) [--model=DIR | --backbone=NAME]
       dynfew evaluate --gallery=FILE [--data=HELD_OUT [--set_threshold]] [--report=PAGE]
                       [--against=OTHER.gallery] [--curve]

Measures a network on sampled episodes, or a gallery on held-out photos or by cross-validation.
With --against, the exit status is 1 if the gallery is clearly worse than the other.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

import dynfew
from dynfew.base.escaping import printable
from dynfew.base.storage import Json
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import percent, print_json, print_table
from dynfew.errors import log
from dynfew.settings import EvaluateSettings

if TYPE_CHECKING:
    from dynfew.training.evaluation.benchmark import Result

_MOST_ROWS = 20


def define(values: flags.FlagValues) -> None:
    options.define_data(values)
    options.define_network(values)
    options.define_gallery(values)
    options.define_settings(values, EvaluateSettings)
    options.define_format(values, "json")
    flags.DEFINE_string("report", None, "With --gallery: also write this HTML page.", values)
    flags.DEFINE_bool(
        "set_threshold", False, "Let the held-out photos decide what is sure.", values
    )
    flags.DEFINE_string("against", None, "Compare with this gallery, on the --data.", values)
    flags.DEFINE_bool("curve", False, "Try fewer examples, and say what should help.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    settings = options.settings_of(values, EvaluateSettings)
    if values.gallery:
        options.refuse(values, "--gallery", "model", "backbone", "dataset", "data_dir", *settings)
        audit = dynfew.Gallery(values.gallery).evaluate(**options.given(values))
        (print_json if values.format == "json" else _print_audit)(audit)
        if values.against and audit["against"]["is_worse"]:
            log.error(f"{values.gallery} is {audit['against']['summary'][-1]}")
        return
    options.refuse(values, "a model or a backbone", "report", "set_threshold", "against", "curve")
    keywords = options.given(values, "data", "dataset", "data_dir")
    results = dynfew.evaluate(options.data_of(values), **keywords)
    if values.format == "json":
        print_json({"results": [dataclasses.asdict(result) for result in results]})
    else:
        print_results(results)


def print_results(results: Sequence["Result"]) -> None:
    def shots(n: int | tuple[int, ...]) -> object:
        return n if isinstance(n, int) else f"{min(n)} to {max(n)}"

    print_table(
        ["ways", "shots", "episodes", "accuracy", "95% interval"],
        [
            (r.ways, shots(r.shots), r.episodes, f"{r.accuracy:.2%}", f"± {r.ci95:.2%}")
            for r in results
        ],
    )


def _print_audit(audit: Json) -> None:
    interval = " to ".join(map(percent, audit["accuracy_interval"] or [None]))
    names = "accuracy", "members_accepted", "accept_rate", "strangers_accepted"
    accuracy, members, aim, strangers = (percent(audit[name]) for name in names)
    simulated = "" if audit["method"] == "held-out" else " (each example, with its class left out)"
    print(*map(printable, audit["budget"]["summary"]), "", sep="\n")
    if products := audit.get("products"):
        _print_section(
            "By product", [{"product": name, **x} for name, x in products.items()], len(products)
        )
        print()
    print(f"method: {audit['method']}")
    print(f"accuracy: {accuracy} of {audit['members']} (95% interval: {interval})")
    print(f"members accepted: {members} (aim: {aim})")
    print(f"strangers accepted: {strangers} of {audit['strangers']}{simulated}")
    classes = [{"label": label, **figures} for label, figures in audit["classes"].items()]
    classes.sort(key=lambda row: 2 if row["accuracy"] is None else row["accuracy"])
    _print_section("Accuracy by class, worst first", classes, len(classes))
    _print_section("Confusions", audit["confusions"])
    _print_section("Wrong class", audit["errors"], len(audit["errors"]))
    if audit["method"] == "held-out":
        _print_section("Strangers accepted", audit["admitted"], len(audit["admitted"]))
    if len(classes) == 1 or products:
        _print_section("Members refused", audit["refused"], len(audit["refused"]))
    _print_section("Error, with strangers, among the most confident answers", audit["coverage"])
    _print_section("Examples that look mislabelled", audit["suspects"])
    if curve := audit.get("curve"):
        print("\nWith fewer examples")
        print_table(["examples a class", "accuracy", "", "sure", ""], map(_bars, curve["points"]))
        print("", *map(printable, curve["summary"]), sep="\n")
    if against := audit.get("against"):
        _print_section("Changed answers, the worst first", against["changed"])
        print("", *map(printable, against["summary"]), sep="\n")


def _bars(point: Json) -> list[str]:
    shares = point["accuracy"], point["automatic"]
    cells = ((percent(share), ("#" * round(20 * share)).ljust(20, ".")) for share in shares)
    return [f"{point['examples']:g}", *(cell for pair in cells for cell in pair)]


def _print_section(title: str, rows: list[Json], most: int = _MOST_ROWS) -> None:
    print(f"\n{title}{'' if rows else ': none'}")
    if rows:
        columns = [*dict.fromkeys(name for row in rows for name in row)]
        cells = [
            [percent(v) if v is None or isinstance(v, float) else v for v in map(row.get, columns)]
            for row in rows[:most]
        ]
        print_table(columns, cells)
    if len(rows) > most:
        print(f"and {len(rows) - most} more, which --format=json lists")


COMMAND = Command(__doc__, define, run)

if __name__ == "__main__":
    COMMAND.main()
