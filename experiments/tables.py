"""Writes the figures in results/ into the docs, between <!-- NAME --> and <!-- end -->.

usage: python -m experiments.tables
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dynfew.storage import Json

_FOLDER = Path(__file__).parent
PAGES = [_FOLDER.parent / "docs" / name for name in ("results.md", "performance.md")]
_BACKBONES = {"dinov2_small": "DINOv2-S", "resnet50": "ResNet-50"}

# A header, then rows.
Table = Iterable[Sequence[object]]
_TABLES: dict[str, Callable[[Json], Table]] = {}


def _table(rows: Callable[[Json], Table]) -> Callable[[Json], Table]:
    _TABLES[rows.__name__] = rows
    return rows


def _percent(mean: float, interval: float) -> str:
    return f"{100 * mean:.1f} ± {100 * interval:.1f}"


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms"


@_table
def omniglot_one_way(result: Json) -> Table:
    yield "Model", "Training", "1 shot", "2", "3", "4", "5"
    for name, row in result["rows"].items():
        cells = [_percent(each["accuracy"], each["ci95"]) for each in row["results"]]
        yield name, f"{row['minutes']:.1f} min", *cells


@_table
def gallery_trust(result: Json) -> Table:
    yield "", "Mean (%)", "Lowest", "Highest"
    for name, (mean, interval, *extremes) in result["results"].items():
        yield name, _percent(mean, interval), *(f"{100 * each:.1f}" for each in extremes)


@_table
def gallery_scale(result: Json) -> Table:
    yield "Classes × examples", "Model", "Store and fit", "Score a query", "Backbone", "Peak memory"
    for row in result["results"]:
        yield (
            row["classes"],
            "trained" if row["trained"] else "none",
            f"{row['enrol_seconds']:.1f} s",
            f"{row['query_ms']:.1f} ms",
            f"{row['backbone_ms']:.0f} ms",
            f"{row['peak_gb']:.2f} GB",
        )


@_table
def throughput(result: Json) -> Table:
    yield (
        "Images a second",
        "dynfew",
        "PyTorch defaults",
        "PyTorch tuned",
        "Share of peak",
        "Cosine",
    )
    for name, row in result["backbones"].items():
        yield (
            _BACKBONES[name],
            f"{row['dynfew']:.1f}",
            *(f"{row[k]:.1f} ({row['dynfew'] / row[k]:.2f}×)" for k in ("default", "tuned")),
            f"{row['gigaflops'] / result['product_gigaflops']:.0%} of "
            f"{result['product_gigaflops']:.0f} GFLOP/s",
            f"{row['least_cosine']:.5f}",
        )


@_table
def fast_path(result: Json) -> Table:
    yield "Backbone", "With `--exact` (%)", *result["backbones"]["resnet50"]["changes"]
    for name, row in result["backbones"].items():
        changes = (f"{100 * mean:+.2f} ± {100 * i:.2f}" for mean, i in row["changes"].values())
        yield _BACKBONES[name], f"{100 * row['exact']:.1f}", *changes


@_table
def head_speed(result: Json) -> Table:
    yield "Step", "Time", "Against", "Its time", "Ratio"
    for step, ours, against, theirs in (
        ("5 shots", "factored_5", "Algorithm 1 as written", "literal_5"),
        ("20 shots", "factored_20", "Algorithm 1 as written", "literal_20"),
        ("1 to 20 shots", "mixed", "padding to 20, with a mask", "padded"),
        ("1 to 20 shots", "mixed", "eager TensorFlow", "eager"),
        ("1 to 20 shots", "mixed", "the same head in PyTorch", "pytorch"),
        ("From the batcher", "from_batcher", "batches already in memory", "in_memory"),
    ):
        ratio = f"{result[theirs] / result[ours]:.2f}×"
        yield step, _ms(result[ours]), against, _ms(result[theirs]), ratio
    yield "The first at a new count, with its trace", _ms(result["first_step"]), "", "", ""


@_table
def attention_speed(result: Json) -> Table:
    yield "", "Time", "Added peak memory", "Ratio"
    for name, key in (("dynfew", "shared"), ("Eq. 2's copies", "copies")):
        seconds, megabytes = result[key]["seconds"], result[key]["megabytes"]
        ratio = seconds / result["shared"]["seconds"]
        yield name, _ms(seconds), f"{megabytes:.0f} MB", f"{ratio:.1f}×"


@_table
def latency(result: Json) -> Table:
    cold, bare = result["cold_predict"], result["import_tensorflow"]
    yield "", "Time"
    yield "`import tensorflow`", f"{bare:.1f} s"
    yield (
        "`predict` on one photo, in a new process",
        f"{cold:.1f} s ({cold / bare:.2f}× the import)",
    )
    yield "`train --help`", f"{result['help']:.2f} s"
    for name in ("serving_default", "shot_5"):
        yield f"The export's `{name}`, p50 / p99", " / ".join(map(_ms, result[name]))


@_table
def memory(result: Json) -> Table:
    yield "Peak memory", "1,000", "10,000"
    for name, key in (("`predict`, by images", "predict"), ("`train`, by steps", "train")):
        yield name, *(f"{result[f'{key}_{count}']:,.0f} MB" for count in (1000, 10_000))


def _markdown(name: str) -> str:
    result = json.loads((_FOLDER / "results" / f"{name}.json").read_text("utf-8"))
    header, *rows = _TABLES[name](result)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    minutes = max(1, round(result["seconds"] / 60))
    return "\n".join([*lines, "", f"Run in {minutes} min on {result['hardware']}."])


def filled(page: str) -> str:
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{_markdown(found[1])}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
