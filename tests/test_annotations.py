"""The annotation tools' formats, as they write them."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from dynfew import DynfewError, Gallery
from dynfew.images import reading
from dynfew.sources.folders import read_classes
from dynfew.sources.inputs import labelled
from dynfew.sources.inspection import defects
from tests.helpers import picture

LABELS = ["007", "no"]
BOX = 40, 8, 80, 40  # in a photo of 80×64


def scenes(folder):
    folder.mkdir(parents=True)
    for kind in range(2):
        (scene := Image.new("RGB", (80, 64))).paste(picture(kind, 0), BOX)
        scene.save(folder / f"s.{kind}.png")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")


def coco(root, split="train"):
    scenes(root / f"{split}2017")
    shapes = {"bbox": [40, 8, 40, 32]}, {"bbox": [], "segmentation": [[40, 8, 80, 20, 50, 40]]}
    annotations = [{"image_id": k, "category_id": k, **shape} for k, shape in enumerate(shapes)]
    data = {
        "images": [{"id": k, "file_name": f"s.{k}.png", "width": 80, "height": 64} for k in (0, 1)],
        "annotations": [*annotations, annotations[0] | {"bbox": [0, 0, 9, 9], "iscrowd": 1}],
        "categories": [{"id": k, "name": label} for k, label in enumerate(LABELS)],
    }
    write(root / f"annotations/instances_{split}2017.json", data)


def voc(root):
    scenes(root / "JPEGImages")
    corners = "<bndbox><xmin>81</xmin><ymin>17.0</ymin><xmax>160</xmax><ymax>80</ymax></bndbox>"
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    for k, label in enumerate(LABELS):
        head = "<filename>old.jpg</filename><size><width>160</width><height>128</height></size>"
        text = (
            f"<annotation>{head}<object>{part}<name>{label}</name>{corners}</object></annotation>"
        )
        write(root / f"Annotations/s.{k}.xml", text)


def yolo(root, split="train"):
    scenes(root / f"images/{split}")
    write(root / f"labels/{split}/s.0.txt", "0 0.75 0.375 0.5 0.5\r\n")
    write(root / f"labels/{split}/s.1.txt", "1 0.75 0.125 1 0.375 0.75 0.625 0.5 0.375")
    write(root / "data.yaml", "names:\n  0: 007\n  1: no\n")


def darknet(root):
    scenes(root / "obj_train_data")
    for k in range(2):
        write(root / f"obj_train_data/s.{k}.txt", f"{k} 0.75 0.375 0.5 0.5 0.93\n")
    write(root / "obj.names", "\ufeff007\nno\n")


def studio_tasks(root):
    scenes(root / "photos")
    size = {"original_width": 80, "original_height": 64}
    shapes = [
        {"x": 50, "y": 12.5, "width": 50, "height": 50, "rotation": 0},
        {"x": 100, "y": 12.5, "width": 40, "height": 62.5, "rotation": 90},
    ]
    return [
        (f"/data/upload/3/0a1b2c3d-s.{k}.png", size, shape | {"rectanglelabels": [LABELS[k]]})
        for k, shape in enumerate(shapes)
    ]


def label_studio(root):
    tasks = [
        {
            "data": {"image": image},
            "annotations": [
                {"result": [{"id": "a", "from_name": "label", **size, "value": value}]},
                {"result": [], "was_cancelled": True},
            ],
            "predictions": [{"result": [{"value": value | {"x": 0}}]}],
        }
        for image, size, value in studio_tasks(root)
    ]
    write(root / "project-3.json", tasks)


def label_studio_min(root):
    tasks = [{"image": x, "annotation_id": 1, "tag": [a | b]} for x, a, b in studio_tasks(root)]
    write(root / "project-3.json", tasks)


def label_studio_csv(root):
    rows = [(1, image, json.dumps([size | value])) for image, size, value in studio_tasks(root)]
    with (root / "export.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("annotation_id", "image", "label"), *rows])


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (coco, "annotations/instances_train2017.json"),
        (voc, "Annotations"),
        (yolo, "data.yaml"),
        (darknet, "obj.names"),
        (label_studio, "project-3.json"),
        (label_studio_min, "project-3.json"),
        (label_studio_csv, "export.csv"),
    ],
)
def test_each_format_gives_its_regions_from_its_folder_or_its_file(tmp_path, make, part):
    make(tmp_path)
    expected = {label: [reading.encoded(picture(k, 0))] for k, label in enumerate(LABELS)}
    for source in (tmp_path, tmp_path / part):
        assert {k: [*map(reading.encoded, v)] for k, v in read_classes(source).items()} == expected


@pytest.mark.parametrize("make", [coco, yolo])
def test_each_use_takes_its_split(tmp_path, make):
    for split in ("train", "val"):
        make(tmp_path, split)
    for usual, folder in (("train", "train"), ("test", "val")):
        [region] = read_classes(tmp_path, {}, usual)["no"]
        assert region.file.parent.name.startswith(folder)
    assert len(read_classes(tmp_path, {"split": "all"})["no"]) == 2
    with pytest.raises(DynfewError, match="no test split"):
        read_classes(tmp_path, {"split": "test"})


def test_voc_takes_its_splits_from_its_lists(tmp_path):
    voc(tmp_path)
    for name, text in {"train": "s.0", "val": "s.1", "no_train": "s.1 1"}.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert [[*read_classes(tmp_path, {}, x)] for x in ("train", "test")] == [["007"], ["no"]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("images/s.0.json", {"shapes": []}, "does not read.*s.0.json"),
        (
            "annotations.xml",
            "<annotations><image/></annotations>",
            "does not read.*annotations.xml",
        ),
        ("label_2/s.0.txt", "Car 0.0 0 -1.5 58 17 61 20", "does not read.*s.0.txt"),
        ("labels/s.0.txt", "0 0.5 0.5 0.1 0.1", "no data.yaml"),
        ("labels.json", {"classes": ["a"], "labels": {"s.0": 0}}, "does not read.*labels.json"),
        ("ImageSets/Main/cat_default.txt", "s.0  1\ns.1 -1", "does not read.*cat_default.txt"),
        ("labels.csv", "s.0.png,cat\ns.1.png,dog", "does not read.*labels.csv"),
        ("index.csv", "file,photographer\ns.0.png,A", "does not read.*index.csv"),
        ("labels.xlsx", "PK", "does not read.*labels.xlsx"),
        ("output.manifest", {"source-ref": "s.0.png", "job": 0}, "does not read.*output.manifest"),
        ("labels.csv.gz", "", "does not read.*labels.csv.gz"),
        ("images/s.0.cls", "0", "does not read.*s.0.cls"),
        ("a.xml", "<annotation><object>", "a.xml is not valid XML"),
        ("a.json", '{"categories": [', "a.json is not valid JSON"),
    ],
)
def test_annotations_that_cannot_be_read_stop_and_are_named(tmp_path, name, text, message):
    scenes(tmp_path / "images")
    write(tmp_path / "images/s.1.png.json", {"title": "a sidecar"})
    write(tmp_path / "credits.csv", "class,author,license")
    for paperwork in ("README.roboflow.txt", "LICENSE.txt"):
        write(tmp_path / paperwork, "Free to use.")
    assert len(read_classes(tmp_path)["images"]) == 2
    write(tmp_path / name, text)
    with pytest.raises(DynfewError, match=message):
        read_classes(tmp_path)
    assert len(read_classes(tmp_path, {"annotations": False})["images"]) == 2


def test_yolo_batches_have_their_own_names_and_lists_of_splits(tmp_path):
    for batch, names in (("first", "007\nno"), ("second", "no\n007")):
        scenes(tmp_path / batch)
        write(tmp_path / batch / "classes.txt", names)
        for kind, label in enumerate(LABELS):
            number = names.split().index(label)
            write(tmp_path / batch / f"s.{kind}.txt", f"{number} 0.75 0.375 0.5 0.5")
    assert [each.file.name for each in read_classes(tmp_path)["no"]] == ["s.1.png"] * 2
    write(tmp_path / "classes.txt", "of\nother photos")
    for source in (tmp_path, tmp_path / "classes.txt"):
        assert [each.file.name for each in read_classes(source)["no"]] == ["s.1.png"] * 2
    write(tmp_path / "train.txt", "data\\first\\s.0.png")
    write(tmp_path / "val.txt", "./first/s.1.png")
    assert [[*read_classes(tmp_path, {}, x)] for x in ("train", "test")] == [["007"], ["no"]]


@pytest.mark.parametrize(
    "row",
    [
        *("1 0,5 0,5 0,4 0,4", "no 0.5 0.5 0.4 0.4", "2 0.5 0.5 0.4 0.4", "1,0.5,0.5,0.4,0.4"),
        pytest.param("1 0.5 0.5 0.4 0.4 0.93 7", id="a confidence and a track's id"),
        pytest.param("1 0.5 0.5 0.4 0.4 0.4 0.4 2 0.6 0.6 2", id="keypoints without their shape"),
    ],
)
def test_a_spoilt_file_among_yolos_is_named(tmp_path, row):
    darknet(tmp_path)
    write(tmp_path / "obj_train_data/s.1.txt", row)
    with pytest.raises(DynfewError, match=r"line 1 of .*s\.1\.txt"):
        read_classes(tmp_path)


@pytest.mark.parametrize("rival", ["coco8.yaml", "labels/classes.txt"])
def test_of_yolos_rival_names_the_given_file_counts(tmp_path, rival):
    yolo(tmp_path)
    text = "names: [{}, {}]" if rival.endswith("yaml") else "{}\n{}"
    write(tmp_path / rival, text.format(*LABELS))
    expected = read_classes(tmp_path)
    write(tmp_path / rival, text.format(*LABELS[::-1]))
    assert read_classes(tmp_path / "data.yaml") == expected
    with pytest.raises(DynfewError, match="different names"):
        read_classes(tmp_path)


@pytest.mark.parametrize(
    "names",
    ["names: cat, dog", "names:\n  0:cat\n  1:dog", "names: [[cat], [dog]]", "names: {cat: 0}"],
)
def test_yolos_names_as_one_text_stop(tmp_path, names):
    yolo(tmp_path)
    write(tmp_path / "data.yaml", names)
    with pytest.raises(DynfewError, match="must be a list"):
        read_classes(tmp_path)


def test_yolos_yaml_names_the_splits(tmp_path):
    for fold in ("a", "b"):
        yolo(tmp_path, fold)
    write(tmp_path / "data.yaml", "train: [../images/b]\nval: images/a\nnames: [007, no]")
    for usual, fold in (("train", "b"), ("test", "a")):
        assert [x.file.parent.name for x in read_classes(tmp_path, {}, usual)["no"]] == [fold]


@pytest.mark.parametrize("doubtful", ["train", "test_tube"])
def test_a_lone_split_beside_other_folders_is_asked_about(tmp_path, doubtful):
    for folder in (doubtful, "bus"):
        yolo(tmp_path, folder)
    with pytest.raises(DynfewError, match="--split=all"):
        read_classes(tmp_path)
    assert len(read_classes(tmp_path, {"split": "all"})["no"]) == 2


@pytest.mark.parametrize(
    ("make", "part"),
    [(yolo, "images"), (yolo, "images/train"), (voc, "JPEGImages"), (coco, "train2017")],
)
def test_an_exports_image_folder_is_no_class(tmp_path, make, part):
    make(tmp_path)
    with pytest.raises(DynfewError, match="whole of an export"):
        read_classes(tmp_path / part)
    assert len(read_classes(tmp_path / part, {"annotations": False})) == 1


def test_one_class_below_an_exports_image_folder_is_read(tmp_path):
    yolo(tmp_path, "cat")
    assert [*read_classes(tmp_path / "images/cat")] == ["cat"]


def test_cvats_turned_boxes_count_by_their_bounds(tmp_path):
    coco(tmp_path / "coco")
    data = json.loads((file := next(tmp_path.glob("coco/*/*.json"))).read_text())
    data["annotations"][0] |= {"bbox": [44, 4, 32, 40], "attributes": {"rotation": 90.0}}
    data["annotations"][1] |= {"bbox": [40, 8, 40, 32], "attributes": {"rotation": "upright"}}
    write(file, data)
    voc(tmp_path / "voc")
    corners = "<xmin>89</xmin><ymin>9</ymin><xmax>152</xmax><ymax>88</ymax>"
    turn = "<attribute><name>rotation</name><value>270.0</value></attribute>"
    write(
        tmp_path / "voc/Annotations/s.0.xml",
        "<annotation><size><width>160</width><height>128</height></size><object><name>007</name>"
        f"<bndbox>{corners}</bndbox><attributes>{turn}</attributes></object></annotation>",
    )
    assert [read_classes(tmp_path / x)["007"][0].box for x in ("coco", "voc")] == [BOX] * 2


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"id": 1}, "the same id"),
        ("annotations", {"id": 5, "image_id": 7}, "annotation 5 of"),
        ("categories", {"id": 2}, "needs a listed image and category"),
        ("annotations", {"id": 5, "bbox": [], "segmentation": {"counts": "a"}}, "annotation 5 of"),
    ],
)
def test_a_spoilt_coco_record_is_named(tmp_path, part, change, message):
    coco(tmp_path)
    data = json.loads((file := next(tmp_path.glob("*/*.json"))).read_text())
    data[part][0] |= change
    write(file, data)
    with pytest.raises(DynfewError, match=message):
        read_classes(tmp_path)


def test_an_empty_file_among_vocs_is_named(tmp_path):
    voc(tmp_path)
    write(tmp_path / "Annotations/s.1.xml", "")
    with pytest.raises(DynfewError, match=r"s\.1\.xml is not valid XML"):
        read_classes(tmp_path)


def test_label_studios_other_fields_never_stand_in_for_a_missing_label(tmp_path):
    (image, size, region), (other, *_) = studio_tasks(tmp_path)
    first, second = ({"image": x, "annotation_id": 1, "site": "north"} for x in (image, other))
    write(tmp_path / "p.json", [first | {"tag": [size | region]}, second])
    assert [*read_classes(tmp_path)] == ["007"]
    write(tmp_path / "p.json", [first | {"animal": "cat"}, second])
    with pytest.raises(DynfewError, match="animal or site: give --label_column"):
        read_classes(tmp_path)
    assert [*read_classes(tmp_path, {"label_column": "animal"})] == ["cat"]
    write(
        tmp_path / "p.json",
        [{"image": image, "annotation_id": 1, "animal": "cat"}, {"image": other, "choice": "bus"}],
    )
    with pytest.raises(DynfewError, match="animal or choice: give --label_column"):
        read_classes(tmp_path)
    results = (
        size | {"from_name": "tag", "value": region},
        {"from_name": "quality", "value": {"choices": ["blurry"]}},
    )
    tasks = zip((image, other), results, strict=True)
    write(
        tmp_path / "p.json",
        [{"data": {"image": x}, "annotations": [{"result": [y]}]} for x, y in tasks],
    )
    assert [*read_classes(tmp_path)] == ["007"]


def test_each_box_of_a_table_counts_and_its_size_column_has_one_meaning(tmp_path):
    scenes(tmp_path / "photos")
    rows = "1,s.0.png,a,0,0,160,128,160,128\n2,s.0.png,b,80,16,160,80,160,128"
    write(tmp_path / "t.csv", f"annotation_id,path,label,x1,y1,x2,y2,width,height\n{rows}")
    assert [x.box for [x] in read_classes(tmp_path / "t.csv").values()] == [(0, 0, 80, 64), BOX]


@pytest.mark.parametrize("cell", ["[cat, dog]", "{cat,dog}"])
def test_a_list_without_quotes_is_no_class(tmp_path, cell):
    with pytest.raises(DynfewError, match="several classes"):
        with_columns(tmp_path / "t", "note", "", cell)


def test_dynfews_own_guesses_are_no_labels(tmp_path):
    assert [*with_columns(tmp_path / "a", "verdict,known_probability", "sure,0.9")] == ["no"]
    with pytest.raises(DynfewError, match="only guesses"):
        with_columns(tmp_path / "b", "verdict,known_probability", "none,0.1")


@pytest.mark.parametrize(
    ("photo", "mask"),
    [("1_image", "1_mask"), ("img_4", "mask_4"), ("a_leftImg8bit", "a_gtFine_labelIds")],
)
def test_a_mask_pairs_with_a_photo_that_has_an_affix_too(tmp_path, photo, mask):
    picture(0, 0).save(tmp_path / f"{photo}.png")
    Image.new("L", (40, 32)).save(tmp_path / f"{mask}.png")
    assert [x.stem for [x] in read_classes(tmp_path).values()] == [photo]


def test_voc_reads_utf_16_and_names_an_unknown_encoding(tmp_path):
    voc(tmp_path)
    text = (file := tmp_path / "Annotations/s.1.xml").read_text()
    file.write_text(text, "utf-16")
    assert [*read_classes(tmp_path)] == LABELS
    file.write_text('<?xml version="1.0" encoding="ANSI"?>' + text)
    with pytest.raises(DynfewError, match=r"s\.1\.xml is not valid XML"):
        read_classes(tmp_path)


def test_of_a_photos_annotations_in_a_flat_export_the_last_counts(tmp_path):
    scenes(tmp_path / "photos")
    tasks = [{"image": "s.0.png", "annotation_id": n, "species": x} for n, x in enumerate("ab")]
    write(tmp_path / "min.json", tasks)
    write(tmp_path / "t.csv", "annotation_id,choice,image\n1,a,s.0.png\n2,b,s.0.png")
    assert [[*read_classes(tmp_path / name)] for name in ("min.json", "t.csv")] == [["b"], ["b"]]


@pytest.mark.parametrize("folders", [LABELS[::-1], ["new", "_unsure"]])
def test_annotations_that_came_along_do_not_overrule_class_folders(tmp_path, folders):
    voc(tmp_path / "voc")
    for kind, label in enumerate(folders):
        (folder := tmp_path / "sorted" / label).mkdir(parents=True)
        for file in tmp_path.glob(f"voc/*/s.{kind}.*"):
            file.rename(folder / file.name)
    with pytest.raises(DynfewError, match="disagree"):
        read_classes(tmp_path / "sorted")


def test_drawings_in_a_class_called_label_are_no_masks(tmp_path):
    for label in ("label", "logo"):
        (tmp_path / label).mkdir()
        Image.new("1", (9, len(label))).save(tmp_path / label / "0.png")
    assert [*read_classes(tmp_path)] == ["label", "logo"]


def with_columns(folder, names, cells, label="no"):
    scenes(folder)
    rows = "".join(f'\ns.{k % 2}.png,"{label}",{cells}' for k in range(8))
    write(folder / "t.csv", f"Photo,,\npath,label,{names}{rows}")
    return read_classes(folder / "t.csv")


@pytest.mark.parametrize(
    ("names", "cells", "message"),
    [
        ("note", '"5 inch', "quote that is not closed"),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "40,8,80,9,80,40,40,40", "`x3`"),
        ("X,Y,BX,BY,Width,Height", "30,20,20,12,20,16", "`BX`"),
        ("cx,cy,w,h,angle", "60,24,40,32,90", "`angle`"),
        ("bounding box", "40 8 80 40", "`bounding box`"),
    ],
)
def test_a_table_that_would_be_misread_stops(tmp_path, names, cells, message):
    with pytest.raises(DynfewError, match=message):
        with_columns(tmp_path / "t", names, cells)


@pytest.mark.parametrize(
    ("names", "cells", "label", "box"),
    [
        ("x_resolution,y_resolution,width,height", "72,72,80,64", "(10, 20]", None),
        ("accel_x,accel_y,mag_x,laptop", "1,2,3,4", "(3 mm)", None),
        ("sepal,sepal across,petal,petal across", "5.1,3.5,1.4,0.2", "no", None),
        ("age,weight,pulse,pressure", "40,70,60,120", "no", None),
        ("age,sex,kg,cm", "10,1,30,60", "no", None),
        ("p_a,p_b,p_c,p_d", "0.2,0.3,0.25,0.25", "no", None),
        ("number,breite,höhe,kanäle", "0,80,64,3", "no", None),
        ("coordinates", "51°30'26N 0°7'39W", "no", None),
        ("xmin,ymin,xmax,ymax,x,y", "40,8,80,30,60,19", "no", (40, 8, 80, 30)),
        ("crop_x,crop_y,crop_w,crop_h", "40,8,40,32", "no", BOX),
        ("x (px),y (px),width (px),height (px)", "40,8,40,32", "no", BOX),
        ("age,weight,pulse,temp", "20,30,70,60", "no", None),
        ("xmin,ymin,xmax,ymax", "NA,NA,NA,NA", "no", None),
        ("xmin,ymin,xmax,ymax,width,height", "40,8,80,30,40,22", "no", (40, 8, 80, 30)),
    ],
)
def test_an_innocent_table_is_read(tmp_path, names, cells, label, box):
    [first, _] = with_columns(tmp_path / "t", names, cells, label)[label]
    assert getattr(first, "box", None) == box


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("横,縦,幅,高さ", "0.75,0.375,0.5,0.5"),
        ("links,oben,rechts,unten", "40,8,80,40"),
        ("min_row,min_col,max_row,max_col", "8,40,40,80"),
    ],
)
def test_columns_under_other_names_are_no_box_and_are_named(tmp_path, caplog, names, cells):
    caplog.set_level("INFO", "dynfew")
    assert with_columns(tmp_path / "t", names, cells) == {"no": sorted(tmp_path.glob("t/*.png"))}
    assert caplog.messages == [
        f"read a table from {tmp_path}/t/t.csv; split none; 2 photo(s); no box(es); 1 class(es): "
        f"no (2); unused column(s): {names.replace(',', ', ')}"
    ]


def test_yolos_yaml_leads_to_its_own_set_and_lists(tmp_path):
    for project in ("mine", "theirs"):
        yolo(tmp_path / "sets" / project, "all")
    write(tmp_path / "sets/mine/first.txt", "./images/all/s.0.png")
    text = "path: sets/mine\ntrain: first.txt\nval: [images/all/s.1.png]\nnames: [007, no]"
    write(file := tmp_path / "set.YAML", text)
    for source, (usual, kind) in itertools.product((tmp_path, file), (("train", 0), ("test", 1))):
        [[region]] = read_classes(source, {}, usual).values()
        assert region.file == tmp_path / f"sets/mine/images/all/s.{kind}.png"
    for old in ("sets/mine", "first.txt"):
        write(file, text.replace(old, "gone"))
        with pytest.raises(DynfewError, match="gone, which does not exist"):
            read_classes(file)


def test_yolos_numbers_are_label_studios_ids_and_within_its_classes(tmp_path):
    darknet(tmp_path)
    ids = [{"id": 1, "name": "007"}, {"id": 0, "name": "no"}]
    write(tmp_path / "notes.json", {"categories": ids})
    assert read_classes(tmp_path)["no"][0].file.name == "s.0.png"
    write(tmp_path / "obj_train_data/s.1.txt", "17 0.5 0.5 0.4 0.4")
    with pytest.raises(DynfewError, match="number 17, which is none of the 2 classes"):
        read_classes(tmp_path)
    for rows in tmp_path.glob("*/*.txt"):
        write(rows, "")
    with pytest.raises(DynfewError, match="label nothing"):
        read_classes(tmp_path)


def test_boxes_on_turned_photos_of_unknown_size_are_noted(tmp_path, caplog):
    darknet(tmp_path)
    (exif := Image.Exif())[274] = 6
    picture(0, 0).save(tmp_path / "obj_train_data/s.0.png", exif=exif)
    assert len(read_classes(tmp_path)) == 2 and "1 photo(s) are turned" in caplog.text


def test_vocs_difficult_objects_are_left_out(tmp_path):
    voc(tmp_path)
    text = (file := tmp_path / "Annotations/s.1.xml").read_text()
    write(file, text.replace("</object>", "<difficult>1</difficult></object>"))
    assert [*read_classes(tmp_path)] == ["007"]


def test_label_studios_newest_annotation_counts_in_every_form(tmp_path):
    scenes(tmp_path / "photos")
    times = {"new": "2026-03-02T10:00:00.5Z", "old": "2026-03-02T10:00:00Z"}
    flat = [
        {"photo_url": "s.0.png", "id": 1, "annotation_id": n, "created_at": time, "animal": label}
        for n, (label, time) in enumerate(times.items())
    ]
    done = [
        {"created_at": time, "result": [{"from_name": "animal", "value": {"choices": [label]}}]}
        for label, time in times.items()
    ]
    write(tmp_path / "min.json", flat)
    write(tmp_path / "full.json", [{"data": {"photo_url": "s.0.png"}, "annotations": done}])
    rows = [",".join(map(str, row)) for row in (flat[0], *(each.values() for each in flat))]
    write(tmp_path / "photos/project-1.csv", "\n".join(rows).replace("photo_url", "image"))
    for name in ("min.json", "full.json"):
        assert [*read_classes(tmp_path / name, {"path_column": "photo_url"})] == ["new"]
    assert [*read_classes(tmp_path / "photos")] == ["new"]


def test_no_reader_ignores_a_flag_or_takes_corners_for_a_size(tmp_path):
    coco(tmp_path)
    data = json.loads((file := next(tmp_path.glob("*/*.json"))).read_text())
    data["annotations"][0]["attributes"] = {"kind": "wren"}
    write(file, data)
    assert [*read_classes(tmp_path, {"label_column": "kind"})] == ["wren"]
    for flag in ("label_column", "path_column"):
        with pytest.raises(DynfewError, match=flag):
            read_classes(tmp_path, {flag: "size"})
    data["annotations"] = [data["annotations"][0] | {"bbox": [4, 8, 24, 18], "area": 200}]
    write(file, data)
    with pytest.raises(DynfewError, match="two corners"):
        read_classes(tmp_path)


@pytest.mark.parametrize("name", ["labels.csv", "labels.json", "labels.jsonl", "a.xml"])
def test_a_label_file_above_the_limit_is_refused_unread(tmp_path, name):
    scenes(tmp_path / "images")
    with (tmp_path / name).open("wb") as file:
        file.truncate(3 * 10**9)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(DynfewError, match="limit of 500 MB"):
            read_classes(source)


def test_namesakes_in_other_folders_have_their_own_lines_in_the_lists(tmp_path):
    darknet(tmp_path)
    shutil.copytree(tmp_path / "obj_train_data", tmp_path / "later")
    for split, folder in (("train", "obj_train_data"), ("val", "later"), ("test", "later")):
        write(tmp_path / f"{split}.txt", f"data/{folder}/s.0.png\ndata/{folder}/s.1.png")
    for split, folder in (("train", "obj_train_data"), ("val", "later"), ("test", "later")):
        [region] = read_classes(tmp_path, {"split": split})["no"]
        assert region.file.parent.name == folder


def test_validation_photos_never_stand_in_for_yolos_unlabelled_train(tmp_path):
    for split in ("train", "val"):
        yolo(tmp_path, split)
    shutil.rmtree(tmp_path / "labels/train")
    write(tmp_path / "data.yaml", "path: ~\ntrain: images/train\nval: images/val\nnames: [007, no]")
    with pytest.raises(DynfewError, match="no photo of `train`"):
        read_classes(tmp_path)
    assert [*read_classes(tmp_path, {"split": "val"})] == LABELS
    write(tmp_path / "data.yaml", "train:\nval: images/val\nnames: [007, no]")
    assert [*read_classes(tmp_path)] == LABELS


@pytest.mark.parametrize(
    ("make", "name", "old", "new"),
    [
        (coco, "annotations/instances_train2017.json", "[40, 8, 40, 32]", "[4, 8, 40, 32]"),
        (label_studio, "project-3.json", '"x": 50', '"x": 5'),
    ],
)
def test_two_versions_of_an_export_do_not_add_up(tmp_path, make, name, old, new):
    make(tmp_path)
    expected, text = read_classes(tmp_path), (file := tmp_path / name).read_text()
    write(copy := file.with_name(f"old{file.name}"), text)
    assert read_classes(tmp_path) == expected
    write(copy, text.replace(old, new))
    with pytest.raises(DynfewError, match="differently"):
        read_classes(tmp_path)
    assert read_classes(file) == expected


def test_an_export_does_not_hide_the_other_labels_in_its_folder(tmp_path):
    voc(tmp_path)
    write(table := tmp_path / "labels.csv", "path,label\ns.0.png,cat\ns.1.png,dog")
    with pytest.raises(DynfewError, match=r"labels\.csv has other classes"):
        read_classes(tmp_path)
    table.unlink()
    scenes(tmp_path / "runs/train")
    (tmp_path / "runs/train/s.0.png").rename(tmp_path / "runs/train/results.png")
    write(tmp_path / "runs/train/results.csv", "epoch,loss\n1,0.5")
    write(tmp_path / "JPEGImages/s.1.json", {"shapes": []})
    assert [*read_classes(tmp_path)] == LABELS
    (tmp_path / "Annotations/s.1.xml").unlink()
    with pytest.raises(DynfewError, match=r"another kind \(s\.1\.json"):
        read_classes(tmp_path)
    write(tmp_path / "JPEGImages/s.0.json", {"shapes": []})
    assert [*read_classes(tmp_path)] == ["007"]


def test_a_class_folder_without_annotations_is_not_dropped(tmp_path):
    voc(tmp_path / "voc")
    for kind, label in enumerate(LABELS):
        (folder := tmp_path / "set" / label).mkdir(parents=True)
        for file in tmp_path.glob(f"voc/*/s.{kind}.*"):
            file.rename(folder / file.name)
    assert [*read_classes(tmp_path / "set")] == LABELS
    scenes(tmp_path / "set/good")
    with pytest.raises(DynfewError, match="good has no annotation"):
        read_classes(tmp_path / "set")
    [source] = defects(tmp_path / "set", None, {}, ())
    assert [image.label for image in source.images] == LABELS


@pytest.mark.parametrize("stem", ["license_plate", "credit_card", "test"])
def test_labels_are_read_under_the_name_of_paperwork_or_a_list(tmp_path, stem):
    darknet(tmp_path / "yolo")
    for file in [*tmp_path.glob("yolo/*/s.1.*")]:
        file.rename(file.with_stem(stem))
    scenes(tmp_path / "table/images")
    write(tmp_path / f"table/{stem}.csv", "path,label\ns.0.png,007\ns.1.png,no")
    assert [[*read_classes(tmp_path / x)] for x in ("yolo", "table")] == [LABELS] * 2


def test_label_studios_taxonomies_and_choices_for_a_region_are_fields(tmp_path):
    (image, size, region), _ = studio_tasks(tmp_path)
    shape = {key: value for key, value in region.items() if key != "rectanglelabels"}

    def read(values, number, **layout):
        results = [
            {"id": number or name, "from_name": name, "value": x, **size}
            for name, x in values.items()
        ]
        write(
            tmp_path / "p.json", [{"data": {"image": image}, "annotations": [{"result": results}]}]
        )
        [(label, [file])] = read_classes(tmp_path, layout).items()
        return label, getattr(file, "box", None)

    kind = {"kind": shape | {"choices": ["wren"]}}
    shares = 0.5, 0.125, 1, 0.625
    assert read({"box": shape} | kind, 1) == ("wren", shares)
    assert read({"box": region} | kind, 1) == ("007", shares)
    assert read({"box": region} | kind, 1, label_column="kind") == ("wren", shares)
    state = {"state": shape | {"labels": ["occluded"]}}
    assert read(state | {"label": region}, 1) == ("007", shares)
    with pytest.raises(DynfewError, match="box or state"):
        read(state | {"box": region}, 1)
    whole = {"species": {"taxonomy": [["bird", "wren"]]}, "quality": {"choices": ["sharp"]}}
    assert read(whole, None, label_column="species") == ("bird/wren", None)
    with pytest.raises(DynfewError, match="quality or species"):
        read(whole, None)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", "path,label\ntrain/a/s.0.png,a"),
        ("labels.csv", "path,label,split\ntrain/a/s.0.png,a,train"),
        ("README.txt", "Class folders."),
    ],
)
def test_the_only_split_does_not_stand_in_for_the_one_that_is_asked_for(tmp_path, name, text):
    scenes(tmp_path / "train/a")
    write(tmp_path / name, text)
    assert [*read_classes(tmp_path, {"split": "train"})] == ["a"]
    with pytest.raises(DynfewError, match="test split"):
        read_classes(tmp_path, {"split": "test"})


@pytest.mark.parametrize("part", ["data.yaml", "images"])
def test_one_label_takes_the_training_split_and_says_so(tmp_path, caplog, part):
    for split in ("train", "val"):
        yolo(tmp_path, split)
    caplog.set_level("INFO", "dynfew")
    [source] = labelled(tmp_path / part, "bolt", {}, (), False)
    assert [Path(image.path).parent.name for image in source.images] == ["train"] * 2
    assert "split train; 2 photo(s)" in caplog.text
    assert len(labelled(tmp_path / "images/val", "bolt", {}, (), False)[0].images) == 2
    assert len(labelled(tmp_path / part, "bolt", {"split": "all"}, (), False)[0].images) == 4


def test_a_gallery_mirrors_an_export_and_answers_its_regions(tmp_path, model):
    coco(root := tmp_path / "coco")
    yolo(tmp_path / "yolo")
    (gallery := Gallery(tmp_path / "g")).enroll(tmp_path / "yolo", model=model)
    assert gallery.enroll(root).unchanged == 2
    answers = gallery.predict(root / "annotations/instances_train2017.json")
    assert [(answer.label, answer.box) for answer in answers] == [(x, BOX) for x in LABELS]
    write(tmp_path / "yolo/labels/train/s.1.txt", "1 0.7 0.375 0.5 0.5")
    done = gallery.enroll(tmp_path / "yolo", sync=True)
    assert (done.added, done.removed) == (1, 1)
