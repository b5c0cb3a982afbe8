import os
import unicodedata

import pytest

from dynfew import DynfewError
from dynfew.data.folders import read_classes
from tests.helpers import encode, picture, write_classes


def sizes(path):
    return {label: len(files) for label, files in read_classes(path).items()}


def test_a_class_is_named_by_its_path_below_the_root(tmp_path):
    write_classes(
        tmp_path, {"2": 1, "10": 2, "a/b": 3, unicodedata.normalize("NFD", "café x"): 1, "猫": 1}
    )
    assert sizes(tmp_path) == {"10": 2, "2": 1, "a/b": 3, "café x": 1, "猫": 1}
    assert sizes(tmp_path / "10") == {"10": 2}


def test_hidden_and_system_files_change_nothing(tmp_path):
    before = read_classes(write_classes(tmp_path, {"a": 2, "b": 2}))
    write_classes(tmp_path, {".ipynb_checkpoints": 1, "__MACOSX/a": 1, "a/@eaDir": 1})
    for name in (".DS_Store", "a/._0.png", "a/Thumbs.db", "a/desktop.ini", "b/notes.txt"):
        (tmp_path / name).write_bytes(b"junk")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert read_classes(tmp_path) == before


def test_images_are_found_whatever_their_names(tmp_path):
    for name in ("A.JPG", "png really.jpg", "no suffix", "odd.dat", os.fsdecode(b"\xff.png")):
        (tmp_path / name).write_bytes(encode(picture(0, 0)))
    assert sizes(tmp_path) == {tmp_path.name: 5}


def test_images_beside_the_class_folders_are_reported(tmp_path, caplog):
    picture(0, 0).save(write_classes(tmp_path, {"a": 1}) / "loose.png")
    assert sizes(tmp_path) == {"a": 1}
    assert "no class folder" in caplog.text


def test_an_empty_folder_is_named_with_the_formats(tmp_path):
    with pytest.raises(DynfewError, match=f"{tmp_path} holds no images.*JPEG.*HEIC"):
        read_classes(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/0.png,007\na/1.png,é x",
        "\ufeffLabel;Path;Notes\r\n007;a/0.png;1,5\r\né x;a\\1.png;\r\n;;\r\n",
        "sep=;\nMy birds;\n\npath;label\na/0.png;007\n\na/1.png;é x\n",
        "path\tlabel\ra/0.png\t007\ra/1.png\té x\r",
        ' path , label \n"a/0.png", "007"\n a/1.png , é x \na/0.png,007\n',
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "labels.CSV").write_bytes(text.encode())
    expected = {"007": [tmp_path / "a/0.png"], "é x": [tmp_path / "a/1.png"]}
    assert read_classes(tmp_path / "labels.CSV") == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"file,class\na.png,x", "`path` and `label`"),
        (b"path,label\na.png,\n", "line 2 has no label"),
        (b"path,label\na.png,gull, young\n", "line 2 has more cells"),
        (b'path,label\na.png,"x\nb.png,y\n', "not closed"),
        (b"path,label,label\na.png,x,y", "twice"),
        (b"path,label\n", "no images"),
        ("path,label\na.png,é".encode("cp1252"), "CSV UTF-8"),
        ("path,label\na.png,x".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(tmp_path, data, message):
    (tmp_path / "labels.csv").write_bytes(data)
    with pytest.raises(DynfewError, match=message):
        read_classes(tmp_path / "labels.csv")
