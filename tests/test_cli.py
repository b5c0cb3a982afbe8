import csv
import html.parser
import io
import json
import subprocess

import pytest

from dynfew.__main__ import COMMANDS
from tests.conftest import CLASSES
from tests.helpers import TINY, as_flags, command_line, encode, picture, run_python, write_classes

WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules["tensorflow"] = None
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
HOSTILE = '=1+1 <script>alert("x")</script>\x1b[31m'


@pytest.mark.parametrize("name", COMMANDS)
def test_help_does_not_wait_for_tensorflow(name):
    done = run_python(WITHOUT_TENSORFLOW, f"dynfew.cli.{name}", "--help")
    assert done.returncode == 0
    assert done.stdout.startswith(f"usage: dynfew {name}") and "--flagfile" in done.stdout


def test_editing_a_gallery_does_not_load_tensorflow(gallery):
    def run(*words):
        return run_python(WITHOUT_TENSORFLOW, "dynfew", *words, f"--gallery={gallery.path}").stdout

    examples = json.loads(run("list", "--label=10", "--format=json"))["examples"]
    assert run("relabel", "--label=d", "--to=e") == "6 relabelled\n"
    assert run("remove", "--label=10", examples[0]["id"]) == "1 removed\n"
    changes = json.loads(run("history", "--format=json"))["changes"]
    assert [change["action"] for change in changes] == ["enroll", "relabel", "remove"]
    assert run("undo", "--force").endswith("moved 6 from 'd' to 'e'\n")
    assert run("redo", "--dry_run").startswith("dry run: would redo the relabel")
    listed = json.loads(run("list", "--format=json"))
    assert (listed["classes"], listed["backbone"]) == (CLASSES | {"10": 2}, "conv4")
    assert gallery.predict(picture(1, 90))[0].label == "10"


def test_predict_names_a_bad_file_goes_on_and_makes_no_other_noise(enrolled, tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode(picture(0, 0), "JPEG")[:700])
    picture(2, 90).save(tmp_path / "b é.png")
    command = command_line(
        "predict",
        tmp_path,
        f"--gallery={enrolled.path}",
        "--format=jsonl",
        "--top_k=2",
        "--label=d",
    )
    done = subprocess.run(command, capture_output=True, text=True)
    bad, good = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert set(bad) == {"path", "error"}
    assert set(good) == {
        "path",
        "label",
        "probability",
        "known",
        "known_probability",
        "verdict",
        "confidence",
        "top",
        "nearest",
        "match_probability",
    }
    assert (good["path"], good["label"], len(good["top"])) == (
        str(tmp_path / "b é.png"),
        "café x",
        2,
    )
    messages = [
        line for line in done.stderr.splitlines() if line and not line.startswith("embedding")
    ]
    assert messages == [f"error: cannot read {bad['path']}: {bad['error']}"]


def test_enroll_names_a_bad_file_and_takes_the_rest(cli, gallery, tmp_path):
    source = write_classes(tmp_path / "source", {"new": 2}, first_kind=9)
    (source / "labels.csv").write_text("path,label\nnew/0.png,n\nnew/1.png,n\nnew/gone.png,n\n")
    done = cli("enroll", f"--gallery={gallery.path}", source / "labels.csv")
    assert (done.status, done.out) == (1, "2 added, 0 unchanged, 1 skipped\n")
    assert "gone.png" in done.err and gallery.classes() == CLASSES | {"n": 2}


def test_labels_and_paths_stay_text(cli, gallery, tmp_path):
    gallery.enroll([picture(9, 0), picture(9, 1)], HOSTILE)
    picture(9, 90).save(query := tmp_path / '"><img src=x onerror=alert(1)>.png')
    words = ("predict", f"--gallery={gallery.path}", query)
    assert "\x1b" not in cli(*words).out + cli("list", words[1]).out + cli("evaluate", words[1]).out
    [row] = csv.DictReader(
        io.StringIO(cli(*words, "--format=csv", f"--report={tmp_path}/r.html").out)
    )
    assert (row["label"], row["path"]) == ("'" + HOSTILE.replace("\x1b", r"\x1b"), str(query))

    tags, texts, page = [], [], html.parser.HTMLParser()
    page.handle_starttag = lambda tag, attrs: tags.append((tag, dict(attrs)))
    page.handle_data = texts.append
    page.feed((tmp_path / "r.html").read_text())
    assert HOSTILE in "".join(texts) and str(query) in texts
    assert "script" not in dict(tags)
    sources = [attrs["src"] for tag, attrs in tags if tag == "img"]
    assert len(sources) >= 4 and all(source.startswith("data:image/jpeg") for source in sources)


def test_evaluate_prints_json_and_warns_of_training_classes(cli, model, training_data, tmp_path):
    (tmp_path / "flags").write_text(f"--model={model}\n--ways=1,3\n--shots=1-2\n--episodes=20\n")
    words = ("evaluate", f"--flagfile={tmp_path}/flags", f"--data={training_data}", "--format=json")
    done = cli(*words)
    results = json.loads(done.out)["results"]
    assert [(r["ways"], r["shots"], r["episodes"]) for r in results] == [
        (w, n, 20) for w in (1, 3) for n in (1, 2)
    ]
    assert all(0.7 < r["accuracy"] <= 1 and 0 <= r["ci95"] < 0.2 for r in results)
    assert "trained on 20 of these" in done.err and "validated on 4 of these" in done.err
    [unequal] = json.loads(
        cli(*words, "--unequal", "--ways=5", "--shots=1-20", "--episodes=3").out
    )["results"]
    # The largest class has 8 photos, of which one must be a query.
    assert unequal["shots"] == list(range(1, 8)) and unequal["accuracy"] > 0.7


MISTAKES = [
    ("train --data={tmp}/none --workdir={tmp}/w", "does not exist"),
    ("train --data={tmp} --workdir={tmp}/w", "holds no images"),
    ("train --data={photos}/d --workdir={tmp}/w", "at least 4 classes"),
    ("train --data={photos} --workdir={tmp}/w --shots=30", "at most 5 shot"),
    ("train --data={photos} --workdir={tmp}/w --shots=0", "shots must be at least 1"),
    ("train --data={photos} --workdir={tmp}/w --shots=two", "whole numbers"),
    ("train --data={photos} --workdir={tmp}/w --encoder=max", "relational, sum, mean"),
    ("train --data={photos} --workdir={tmp}/w --stepz=1", "stepz"),
    ("train --data={photos}", "--workdir"),
    ("train --dataset=caltech256 --workdir={tmp}/w", "--data_dir"),
    ("evaluate --data={photos} --model={tmp}", "no model.npz"),
    ("evaluate --data={photos} --model={model} --ways=9", "at least 9 classes"),
    ("evaluate --data={photos} --backbone=conv4", "no pretrained weights"),
    ("evaluate --gallery={gallery} --ways=2", "--ways does not go with --gallery"),
    ("export --output={tmp}/w", "either --model or --gallery"),
    ("export --model={model} --output={tmp}/w --shots=33", "shot_any"),
    ("enroll --gallery={tmp}/g {photos}/d/0.png", "no label"),
    ("enroll --gallery={tmp}/g --accept_rate=95 {photos}", "between 0 and 1"),
    ("enroll --gallery={tmp}/g --backbone={photos} {photos}", "neither a KerasHub preset"),
    ("enroll --gallery={gallery} --sync {tmp}", "holds no images"),
    ("predict --gallery={tmp}/g {photos}", "no gallery"),
    ("predict --gallery={gallery} --label=z {photos}", "no class 'z'"),
    ("predict --gallery={gallery} --report={gallery} {photos}", ".html"),
    ("relabel --gallery={gallery} --label=z --to=d", "no class 'z'"),
    ("relabel --gallery={gallery} --label=d --to=e 9999", "no example with the id 9999"),
    ("undo --gallery={tmp}/g", "no gallery"),
    ("redo --gallery={gallery}", "nothing to redo"),
    ("remove --gallery={gallery}", "--label or --unlabelled"),
    ("remove --gallery={gallery} --label=z", "no class 'z'"),
    ("remove --gallery={gallery} --label=d one", "is a number"),
]


@pytest.mark.parametrize(("line", "cause"), MISTAKES)
def test_a_mistake_gets_one_message_and_changes_nothing(
    cli, tmp_path, photos, model, enrolled, line, cause
):
    before = enrolled.path.read_bytes()
    done = cli(
        *line.format(tmp=tmp_path, photos=photos, model=model, gallery=enrolled.path).split()
    )
    messages = [line for line in done.err.splitlines() if not line.startswith("read class")]
    assert (done.status, done.out, len(messages)) == (1, "", 1)
    assert messages[0].startswith("error: ") and cause in messages[0]
    assert not any(tmp_path.iterdir()) and enrolled.path.read_bytes() == before


def test_train_reports_what_it_kept(cli, training_data, tmp_path):
    done = cli(
        "train", f"--data={training_data}", f"--workdir={tmp_path}", *as_flags(TINY), "--steps=0"
    )
    assert done.status == 0 and done.out.startswith("kept step 0 of 0")


def test_the_demo_runs_end_to_end_without_noise(tmp_path):
    command = command_line("demo", f"--workdir={tmp_path}", "--steps=2")
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("shot_2") == done.stdout.count("shot_5") == 2
    assert {line.split()[0] for line in done.stderr.splitlines() if line} <= {
        "rendering",
        "read",
        "device:",
        "hashing:",
        "reading:",
        "training:",
        "embedding:",
        "20-way:",
    }
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")
    assert len({len([*each.iterdir()]) for each in tmp_path.glob("glyphs/train/*")}) > 10
    assert (tmp_path / "export/1/saved_model.pb").is_file()


def test_a_tilde_in_a_flag_is_the_home_folder(cli, gallery, monkeypatch):
    monkeypatch.setenv("HOME", str(gallery.path.parent))
    done = cli("list", f"--gallery=~/{gallery.path.name}", "--format=json")
    assert json.loads(done.out)["classes"] == CLASSES


def test_the_version_dashed_flags_and_a_closed_pipe(gallery, cli):
    assert subprocess.check_output(command_line("--version"), text=True).startswith("dynfew 0.")
    cli("enroll", f"--gallery={gallery.path}", "--accept-rate=0.9", "--no-dry-run")
    assert gallery.summary().accept_rate == 0.9
    for words in (["--help"], ["list", "--help"], ["list", f"--gallery={gallery.path}"]):
        with subprocess.Popen(command_line(*words), stdout=-1, stderr=-1) as process:
            process.stdout.close()
            assert process.stderr.read() == b""


def test_a_flag_that_would_lose_its_first_value_is_refused(gallery, cli):
    done = cli("remove", f"--gallery={gallery.path}", "--label=d", "--label", "e")
    assert done.status == 1 and "one value" in done.err and {"d", "e"} <= gallery.classes().keys()
