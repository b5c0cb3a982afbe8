import os
import unicodedata

import numpy as np
import pytest
from PIL import Image

from dynfew import DynfewError
from dynfew.images import reading
from dynfew.sources.folders import read_classes
from tests.helpers import encode, picture, write_classes


def sizes(path, *arguments, **layout):
    return {label: len(files) for label, files in read_classes(path, layout, *arguments).items()}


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
    assert "loose.png" in caplog.text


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
    write_classes(tmp_path, {"a": 2})
    (tmp_path / "labels.CSV").write_bytes(text.encode())
    expected = {"007": [tmp_path / "a/0.png"], "é x": [tmp_path / "a/1.png"]}
    assert read_classes(tmp_path / "labels.CSV") == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a.png x\nb.png y", "`path` and `label`"),
        (b"file,image,label\na.png,b.png,x", "file or image: give --path_column"),
        (b"path,colour,shape\na.png,red,round", "--label_column among colour, shape"),
        (b"filename,cat,dog\na.png,1,1", "line 2 has several classes"),
        (b"path,label,xmin,ymin\na.png,x,1,2", "four columns"),
        (b"path;label;x1;y1;x2;y2\na.png;x;1;2;3;", "line 2 needs four numbers"),
        (b"path;label;x;y;w;h\na.png;x;1.024;40;20;16", "separators of thousands"),
        (b"path,label,bbox\na.png,x,[1 2 9 9]", "column `bbox`"),
        (
            b"path,label,x,y,w,h\na.png,x,20,9,39,30\nb.png,y,30,9,38,20",
            "2 of its 2 boxes overhang",
        ),
        (b"path,label,width,height,x1,y1,x2,y2\na.png,x,64,16,2,2,9,8", "drawn on 64\u00d716"),
        (b"path,label\na.png,x\nb.png,x|z", "line 3 has several classes"),
        (b"path,label\na.png,\"['x', 'y']\"", "line 2 has several classes"),
        (b'path,label\na.png,"{""a"": 1}"', "a list or an object"),
        (b"a.png,photo\nb.png,drawing", "no header row"),
        (b"path,label\nc.png,x\nd.png,y", "none of its images.*--image_root"),
        (b"id,label\n1.2E+11,x", r"such as 1\.2E\+11.*correct the paths"),
        (b"path,label\na.png,gull\nb.png,Gull.", "'Gull.' and 'gull'.*--keep_spellings"),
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
    for name in ("a.png", "b.png"):
        picture(0, 0).save(tmp_path / name)
    with pytest.raises(DynfewError, match=message):
        read_classes(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"train/a": 3, "train/b": 2, "valid/a": 1, "test/b": 1}, {"a": 3, "b": 2}),
        ({"a/train": 3, "a/test": 1, "b/train": 2, "b/test": 1}, {"a": 3, "b": 2}),
        ({"a": 1, "a/train": 3, "a/test": 1, "b/train": 2}, {"a": 3, "b": 2}),
        ({"zip/photos/a": 1, "zip/photos/b": 2}, {"a": 1, "b": 2}),
        ({"a": 1, "a/more": 2, "a/more/yet": 1, "b": 1}, {"a": 4, "b": 1}),
        ({"Greek/one": 1, "Latin/one": 2}, {"Greek/one": 1, "Latin/one": 2}),
        ({"train": 2, "bus": 1}, {"train": 2, "bus": 1}),
        ({"a": 1, "b": 1, "#recycle/a": 1, "no_label": 1, "_Unlabeled": 1}, {"a": 1, "b": 1}),
        ({"ab": 1, "ａｂ": 1, " ab ": 1, "ｃ": 1}, {"ab": 3, "ｃ": 1}),
    ],
)
def test_folders_as_people_have_them(tmp_path, folders, expected):
    assert sizes(write_classes(tmp_path, folders)) == expected


def test_each_use_takes_its_split_and_says_so(tmp_path, caplog):
    caplog.set_level("INFO", "dynfew")
    write_classes(
        tmp_path, {"train/a": 3, "train/b": 3, "Val/a": 2, "Val/b": 2, "test/a": 1, "test/b": 1}
    )
    found = [sizes(tmp_path, "test"), *(sizes(tmp_path, split=s) for s in ("validation", "all"))]
    assert [each["a"] for each in found] == [
        1,
        2,
        6,
    ] and "; split test; " in caplog.text


def test_known_labels_settle_what_a_folder_leaves_open(tmp_path):
    write_classes(tmp_path, {"Greek/two": 1})
    assert sizes(tmp_path, "train", ["Greek/one"]) == {"Greek/two": 1}
    with pytest.raises(DynfewError, match="'Two' and 'two'"):
        sizes(tmp_path, "train", ["Two"])
    assert sizes(tmp_path, "train", ["Two"], keep_spellings=True) == {"two": 1}


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({".": 5, "rejects": 2}, "one class or several"),
        ({"train": 2, "test": 2}, "neither class folders"),
    ],
)
def test_an_unclear_folder_stops(tmp_path, folders, message):
    with pytest.raises(DynfewError, match=message):
        sizes(write_classes(tmp_path, folders))


def test_what_is_left_out_is_named(tmp_path, caplog):
    write_classes(tmp_path, {"a": 1, "b": 1, "empty": 0})
    picture(0, 0).save(tmp_path / "a/0.NEF", "TIFF")
    assert sizes(tmp_path) == {"a": 1, "b": 1}
    assert "left out empty" in caplog.text and "0.NEF" in caplog.text
    (tmp_path / "photos.zip").touch()
    with pytest.raises(DynfewError, match="unpack it first"):
        sizes(tmp_path / "photos.zip")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\nimages/0.png,a\nimages/1.png,b"),
        (
            "metadata.jsonl",
            '{"file_name":"images/0.png","label":"a"}\n{"file_name":"images/1.png","label":"b"}',
        ),
        (
            "_classes.csv",
            "filename, a, b\nimages/0.png, 1, 0\nimages/1.png, 0, 1\nimages/2.png, 0, 0",
        ),
        ("labels.csv", "id,kind\n0,a\n1,b"),
        ("case.csv", "Image Path,Class\nIMAGES/0.PNG,a\nimages/1,b"),
        (
            "studio.csv",
            "annotator,choice,id,image\n1,a,7,/data/images/0.png\n1,b,8,/data/images/1.png",
        ),
    ],
)
def test_a_flat_folder_takes_its_labels_from_the_file_inside(tmp_path, name, text):
    write_classes(tmp_path, {"images": 3})
    (tmp_path / name).write_text(text)
    (tmp_path / "answers.csv").write_text("path,label,known_probability\nimages/0.png,z,1")
    expected = {"a": [tmp_path / "images/0.png"], "b": [tmp_path / "images/1.png"]}
    assert read_classes(tmp_path) == read_classes(tmp_path / name) == expected


def test_a_missing_file_is_not_replaced_by_its_namesake(tmp_path):
    write_classes(tmp_path, {"cats": 1, "dogs": 2})
    (tmp_path / "labels.csv").write_text("path,label\ncats/0.png,cat\ncats/1.png,cat")
    assert read_classes(tmp_path / "labels.csv")["cat"][1] == tmp_path / "cats/1.png"


def test_a_row_with_a_box_means_that_region(tmp_path, gallery):
    both = np.hstack([picture(3, 90), picture(4, 90)])
    Image.fromarray(both).save(tmp_path / "both.png")
    rows = ["path,label,x,y,width,height", "both.png,left,0,0,40,32", "both.png,right,0.5,0,0.5,1"]
    (boxes := tmp_path / "boxes.csv").write_text("\n".join(rows))
    assert [(a.label, a.box) for a in gallery.predict(boxes)] == [
        ("d", (0, 0, 40, 32)),
        ("e", (0.5, 0, 1, 1)),
    ]
    assert gallery.enroll(boxes, fit=False).added == 2
    assert gallery.picture(gallery.examples("right")[0].id) == encode(picture(4, 90))


@pytest.mark.parametrize(
    "box",
    [
        "x0,y0,x1,y1\na.png,a,20,0,40,16",
        "x1,y1,width,height\na.png,a,20,0,20,16",
        "x_center,y_center,w,h\na.png,a,0.751,0.25,0.5,0.5",
        "width,height,xmin,ymin,xmax,ymax\na.png,a,40,32,20,0,99,16",
        "width,height,x,y,w,h\na.png,a,40,32,20,0,20,16",
        "width,height,box_x,box_y,box_width,box_height\na.png,a,40,32,20,0,20,16",
        "Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,img_w,img_h\na.png,a,200,0,400,160,400,320",
        'x1,y1,x2,y2\na.png,a,"0,5",0,100%,50%',
    ],
)
def test_boxes_by_their_usual_names(tmp_path, box):
    picture(0, 0).save(tmp_path / "a.png")
    (tmp_path / "boxes.csv").write_text(f"path,label,{box}")
    [region] = read_classes(tmp_path / "boxes.csv")["a"]
    assert reading.encoded(region) == reading.encoded(picture(0, 0).crop((20, 0, 40, 16)))


def test_a_box_follows_a_photo_that_is_read_at_reduced_size(tmp_path, monkeypatch):
    monkeypatch.setattr("dynfew.images.decoding.MAX_PIXELS", 1000)
    (photo := Image.new("L", (640, 480))).paste(255, (320, 160, 480, 320))
    photo.save(tmp_path / "a.jpg")
    cut = reading.decode(reading.encoded(reading.Region(tmp_path / "a.jpg", (320, 160, 480, 320))))
    assert cut.size == (20, 20) and np.min(cut) > 250


def test_other_tables_make_no_classes(tmp_path):
    write_classes(tmp_path, {"wren": 2})
    (tmp_path / "wren/credits.csv").write_text("file,photographer\n0.png,A\n1.png,B")
    assert sizes(tmp_path / "wren") == {"wren": 2}
    (tmp_path / "flags.csv").write_text("path,class,blurry\nwren/0.png,0,0\nwren/1.png,1,0")
    assert sizes(tmp_path / "flags.csv") == {"0": 1, "1": 1}
    (tmp_path / "many.jsonl").write_text('{"file_name": "wren/0.png", "labels": ["a", "b"]}')
    with pytest.raises(DynfewError, match="line 1 is a list"):
        sizes(tmp_path / "many.jsonl")


@pytest.mark.parametrize("orientation", range(5, 9))
def test_a_box_in_stored_pixels_follows_the_photos_turn(tmp_path, orientation):
    (stored := Image.new("L", (40, 32))).paste(255, (22, 3, 38, 13))
    (exif := Image.Exif())[274] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    (tmp_path / "t.csv").write_text("path,label,width,height,x1,y1,x2,y2\na.png,a,40,32,22,3,38,13")
    cut = reading.decode(reading.encoded(read_classes(tmp_path / "t.csv")["a"][0]))
    assert cut.size == (10, 16) and np.min(cut) == 255


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,label\n0.png,a\n1.png,NA\n2.png,#DIV/0!", {"a": 1}),
        ("path,label\n0.png,['a']\n1.png,[]\n2.png,hot dog", {"a": 1, "hot dog": 1}),
        ("path,target,class\n0.png,1,0\n1.png,0,1\n2.png,0,1", {"target": 1, "class": 2}),
        (
            "path,photo,left,right,top,bottom\n0.png,1,0,0,0,0\n1.png,0,0,0,1,0",
            {"photo": 1, "top": 1},
        ),
        ("path,label\n0.png,a\n1.png,b\n2.png,a b", {"a": 1, "b": 1, "a b": 1}),
        ("path,label\n0.png,'=a\n1.png,(1)", {"=a": 1, "(1)": 1}),
    ],
)
def test_a_cell_gives_one_label_or_none(tmp_path, text, expected):
    (write_classes(tmp_path, {".": 3}) / "t.csv").write_text(text)
    assert sizes(tmp_path / "t.csv") == expected


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("/data/upload/1/5e1f0a4d-a%20b.png", "a b.png"),
        ("/data/local-files/?d=set/images/a%20b.png", "a b.png"),
        ("https://example.org/x/a.png?size=9", "a.png"),
        ("98", "0098.png"),
        ("98.0", "0098.png"),
    ],
)
def test_paths_as_a_server_or_a_spreadsheet_rewrote_them(tmp_path, cell, name):
    (write_classes(tmp_path, {"images": 1}) / "images/0.png").rename(tmp_path / "images" / name)
    (tmp_path / "t.csv").write_text(f"image,label\n{cell},a")
    assert read_classes(tmp_path / "t.csv") == {"a": [tmp_path / "images" / name]}


def test_a_table_finds_the_image_folder_beside_its_own(tmp_path):
    write_classes(tmp_path, {"images": 2, "tables": 0})
    (tmp_path / "tables/t.csv").write_text("file,class\n0.png,a\n1.png,b")
    assert sizes(tmp_path) == sizes(tmp_path / "tables/t.csv") == {"a": 1, "b": 1}


@pytest.mark.parametrize("mask", ["Images/{}/0_mask.png", "Masks/{}/0.png"])
def test_masks_are_no_examples_and_photos_of_masks_are(tmp_path, mask):
    write_classes(tmp_path, {"Images/with_mask": 2, "Images/without": 2})
    for label in ("with_mask", "without"):
        (file := tmp_path / mask.format(label)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tri(30, dtype=bool)).save(file)
    picture(5, 0).save(tmp_path / "Images/without/face_mask.png")
    Image.new("1", (9, 9)).save(tmp_path / "Images/without/1.gif")
    assert sizes(tmp_path) == {"with_mask": 2, "without": 4}


def test_a_table_among_class_folders_must_agree_with_them(tmp_path):
    write_classes(tmp_path, {"a": 2, "b": 2})
    (tmp_path / "t.csv").write_text("path,label\na/0.png,a")
    assert sizes(tmp_path) == {"a": 2, "b": 2}
    (tmp_path / "t.csv").write_text("path,label\na/0.png,b")
    with pytest.raises(DynfewError, match=r"t\.csv.*--noannotations"):
        sizes(tmp_path)
    assert sizes(tmp_path, annotations=False) == {"a": 2, "b": 2}
    assert sizes(tmp_path, label_column="label") == {"b": 1}


@pytest.mark.parametrize("words", ["--split=train --split test", "--names --no-names"])
def test_a_flag_that_is_given_twice_stops(cli, words):
    assert "takes one value" in cli("enroll", "--gallery=g", *words.split()).err


def test_a_stack_is_named_and_a_thread_of_pixels_refused(tmp_path, enrolled, caplog):
    picture(0, 0).save(tmp_path / "a.tif", save_all=True, append_images=[picture(1, 0)] * 2)
    Image.new("1", (1, 20_000_000)).save(tmp_path / "b.png")
    first, second = enrolled.predict(tmp_path)
    assert first.label and "page 1 of 3" in caplog.text and "pixels a side" in second.error
