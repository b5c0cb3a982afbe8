"""Speed and memory."""

from dynfew.storage import Json
from experiments.tables.cells import BACKBONES, Maker, Table


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms"


def _gallery_scale(result: Json) -> Table:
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


def _throughput(result: Json) -> Table:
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
            BACKBONES[name],
            f"{row['dynfew']:.1f}",
            *(f"{row[k]:.1f} ({row['dynfew'] / row[k]:.2f}×)" for k in ("default", "tuned")),
            f"{row['gigaflops'] / result['product_gigaflops']:.0%} of "
            f"{result['product_gigaflops']:.0f} GFLOP/s",
            f"{row['least_cosine']:.5f}",
        )


def _fast_path(result: Json) -> Table:
    yield "Backbone", "With `--exact` (%)", *result["backbones"]["resnet50"]["changes"]
    for name, row in result["backbones"].items():
        changes = (f"{100 * mean:+.2f} ± {100 * i:.2f}" for mean, i in row["changes"].values())
        yield BACKBONES[name], f"{100 * row['exact']:.1f}", *changes


def _head_speed(result: Json) -> Table:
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


def _attention_speed(result: Json) -> Table:
    yield "", "Time", "Added peak memory", "Ratio"
    for name, key in (("dynfew", "shared"), ("Eq. 2's copies", "copies")):
        seconds, megabytes = result[key]["seconds"], result[key]["megabytes"]
        ratio = seconds / result["shared"]["seconds"]
        yield name, _ms(seconds), f"{megabytes:.0f} MB", f"{ratio:.1f}×"


def _latency(result: Json) -> Table:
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


def _memory(result: Json) -> Table:
    yield "Peak memory", "1,000", "10,000"
    for name, key in (("`predict`, by images", "predict"), ("`train`, by steps", "train")):
        yield name, *(f"{result[f'{key}_{count}']:,.0f} MB" for count in (1000, 10_000))


TABLES: dict[str, Maker] = {
    "gallery_scale": _gallery_scale,
    "throughput_bfloat16": _throughput,
    "throughput_float32": _throughput,
    "fast_path": _fast_path,
    "head_speed": _head_speed,
    "attention_speed": _attention_speed,
    "latency": _latency,
    "memory": _memory,
}
