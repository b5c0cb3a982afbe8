"""Exports, run in TensorFlow's C++ runtime."""

import io
import json
import subprocess
import urllib.request
from base64 import b64decode, b64encode

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import dynfew
from dynfew.base.runtime import tf
from dynfew.features import Features
from dynfew.images import reading
from dynfew.model import domain_photos
from dynfew.model.opening import open_model
from dynfew.serving.export.decoding.pixels import decode
from dynfew.serving.export.warmup import sample_request
from tests import image_forms, serving_examples
from tests.conftest import CLASSES
from tests.cpp_runtime import InvalidArgumentError, meta_graph, serving
from tests.helpers import encode, picture
from tests.test_serve import ask, served

FORMS = image_forms.servable_forms()
REFUSED = image_forms.unusable_files() | {k: v[0] for k, v in image_forms.other_forms().items()}
FILES = [encode(picture(kind, 90)) for kind in range(6)]
SIZE = 64


@pytest.fixture(scope="module")
def of_model(model, tmp_path_factory):
    with serving(dynfew.export(model, tmp_path_factory.mktemp("export"))) as session:
        yield session


@pytest.fixture(scope="module")
def of_gallery(enrolled, tmp_path_factory):
    with serving(enrolled.export(tmp_path_factory.mktemp("export"))) as session:
        yield session


@pytest.fixture(scope="module")
def model_server(model):
    with served(model=model) as address:
        yield address


@pytest.fixture(params=["of_model", "of_gallery"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def graph_decoder():
    return tf.function(
        lambda files: decode(files, 24, "bicubic"),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance)


def request_for(signature):
    specs = {k: tf.TensorSpec(x.tensor_shape, x.dtype) for k, x in signature.inputs.items()}
    return {key: x.copy() for key, x in sample_request(specs, "d").items()}


def live(model, trained, *task):
    photos = domain_photos.chosen(model, None, trained)
    verifier = model.fit_inputs.verifier
    return verifier(*task, domain_photos.domain_of(model, verifier.similarity, photos))[:, 0]


def test_the_signatures_are_plain_float32_graphs(of_model, of_gallery):
    compared = {"n_way", *(f"shot_{n}" for n in (1, 2, 3, 4, 5, "any"))}
    shared = {"embed", "embed_patches", "serving_default"} | compared
    shared |= {f"patch_{name}" for name in compared}
    assert (set(of_model.signatures), set(of_gallery.signatures)) == (shared, shared | {"verify"})
    for session in (of_model, of_gallery):
        functions = meta_graph(session.export).graph_def.library.function
        nodes = [node for function in functions for node in function.node_def]
        assert not any(item.attr["_XlaMustCompile"].b for item in [*functions, *nodes])
        assert not any("PyFunc" in node.op or node.attr["T"].type == tf.bfloat16 for node in nodes)
        description = json.loads((session.export / "assets.extra/dynfew.json").read_text())
        assert set(description["signatures"]) == set(session.signatures)
        assert (description["feature_size"], description["max_examples"]) == (SIZE, 256)
        source = "the training photos" if session is of_model else "the gallery's examples"
        assert description["domain"] == {"measured_on": source, "photos": 32}


def test_every_signature_runs_in_the_servers_runtime(of_model, of_gallery):
    for session in (of_model, of_gallery):
        for name, signature in session.signatures.items():
            outputs = session(name, **request_for(signature))
            assert {*map(len, outputs.values())} == {1} and all(outputs.get("ok", [True])), name


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 9, 40])
def test_shot_signatures_agree_with_the_live_network(of_model, model, count):
    support, query = random(3, count, SIZE), random(3, SIZE)
    images = Features.of_vectors(support), Features.of_vectors(query[:, None])
    expected = live(open_model(model, None), model, images[0], np.ones((3, count), "f"), images[1])
    close(
        of_model("shot_any", support=support, count=[count] * 3, query=query)["logit"],
        expected,
        1e-3,
    )
    if count <= 5:
        answer = of_model(f"shot_{count}", support=support, query=query)
        close(answer["logit"], expected, 1e-3)
        close(answer["probability"], tf.sigmoid(expected))


def test_padding_and_neighbours_change_nothing(either):
    support, query, counts = random(3, 6, SIZE), random(3, SIZE), [1, 5, 3]
    alone = [
        either(f"shot_{n}", support=support[i : i + 1, :n], query=query[i : i + 1])["logit"][0]
        for i, n in enumerate(counts)
    ]
    support[0, 1:], support[1, 5:], support[2, 3:] = np.nan, np.inf, 1e30
    close(either("shot_any", support=support, count=counts, query=query)["logit"], alone, 1e-3)


def spoilt(array, value):
    array.flat[-1] = value
    return array


BAD_REQUESTS = {
    "another count": ("shot_2", {"support": random(1, 3, SIZE)}),
    "support size": ("shot_2", {"support": random(1, 2, SIZE * 2)}),
    "query size": ("shot_2", {"query": random(1, 1)}),
    "rank": ("shot_2", {"support": random(2, SIZE)}),
    "rows differ": ("shot_2", {"query": random(3, SIZE)}),
    "nan": ("shot_2", {"support": spoilt(random(1, 2, SIZE), np.nan)}),
    "infinity": ("shot_2", {"query": spoilt(random(1, SIZE), np.inf)}),
    "overflow": ("shot_2", {"query": spoilt(random(1, SIZE), 1e30)}),
    "any size": ("shot_any", {"support": random(1, 2, 1), "count": [2]}),
    "count 0": ("shot_any", {"count": [0]}),
    "count too high": ("shot_any", {"count": [3]}),
    "count rows": ("shot_any", {"count": [1, 1]}),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_is_an_invalid_argument(either, case):
    name, inputs = BAD_REQUESTS[case]
    with pytest.raises(InvalidArgumentError):
        either(name, **{"support": random(1, 2, SIZE), "query": random(1, SIZE)} | inputs)


@pytest.mark.parametrize("value", [0, 1e-20, -1])
def test_features_that_no_photo_gives_are_refused_in_every_signature(either, value):
    for name, signature in either.signatures.items():
        for key in (key for key, x in signature.inputs.items() if x.dtype == tf.float32):
            request = request_for(signature)
            request[key][(0, -1) if key.startswith("support") else 0] = value
            with pytest.raises(InvalidArgumentError, match="cannot read"):
                either(name, **request)


def test_a_model_compares_images(of_model):
    embedded = of_model("embed_patches", images=FILES)
    support = [
        [*FILES[:2], b"\xff\xd8\xff padding"],
        [FILES[0], b"", FILES[2]],
        FILES[:3],
        FILES[:3],
    ]
    answer = of_model(
        "serving_default", support=support, count=[2, 3, 3, 1], query=[*FILES[3:], b"x"]
    )
    assert answer["ok"].tolist() == [True, False, True, False]
    inputs = {}
    for suffix, rows in (("", embedded["features"]), ("_patches", embedded["patches"])):
        inputs |= {f"support{suffix}": [rows[:3]] * 2, f"query{suffix}": rows[[3, 5]]}
    expected = of_model("patch_shot_any", **inputs, count=[2, 3])
    close(answer["logit"][[0, 2]], expected["logit"], 1e-3)
    assert not answer["probability"][[1, 3]].any()
    with pytest.raises(InvalidArgumentError, match="count"):
        of_model("serving_default", support=[FILES[:2]], count=[3], query=FILES[:1])


def test_a_gallery_answers_as_predict_exact_does(of_gallery, enrolled):
    files = [data for data, _ in FORMS.values()] + FILES
    served = of_gallery("serving_default", images=files)
    verified = of_gallery("verify", images=files, label=["café x".encode()] * len(files))
    assert served["ok"].all()
    for row, expected in enumerate(enrolled.predict(files, "café x", exact=True)):
        assert (served["label"][row].decode(), served["known"][row]) == (
            expected.label,
            expected.known,
        )
        assert served["verdict"][row].decode() == expected.verdict
        assert {label.decode() for label in served["top_labels"][row]} == set(CLASSES)
        close(served["top_probabilities"][row], [each.probability for each in expected.top], 0.02)
        close(served["known_probability"][row], expected.known_probability, 0.02)
        close(served["confidence"][row], expected.confidence, 0.02)
        close(verified["match_probability"][row], expected.match_probability, 0.02)


def test_shot_signatures_tell_members_from_strangers(either):
    examples = [encode(picture(1, variant)) for variant in range(91, 94)]
    embedded = either("embed_patches", images=examples + FILES)
    vectors, patches = embedded["features"], embedded["patches"]
    close(vectors, either("embed", images=examples + FILES)["features"])
    inputs = {"support": [vectors[:3]] * len(FILES), "query": vectors[3:]}
    more = {"support_patches": [patches[:3]] * len(FILES), "query_patches": patches[3:]}
    for answer in either("shot_3", **inputs), either("patch_shot_3", **inputs, **more):
        assert answer["logit"].argmax() == 1
    assert (either("shot_3", **inputs)["probability"] > 0.5).tolist() == [k == 1 for k in range(6)]
    for name in ("support", "support_patches"):
        padded = np.array((inputs | more)[name])
        more[name] = np.concat([padded, np.full_like(padded, np.nan)], 1)
    close(either("patch_shot_any", **inputs | more, count=[3] * 6)["logit"], answer["logit"], 1e-3)


def test_a_papers_head_answers_its_own_shots(backbone, training_data, tmp_path):
    settings = {
        "backbone": backbone,
        "residual": False,
        "comparator": "mlp",
        "shots": 2,
        "steps": 2,
    }
    dynfew.train(training_data, tmp_path / "run", **settings)
    head = open_model(tmp_path / "run", None).paper_head()
    support = random(3, 4, SIZE)
    query = random(3, SIZE)
    expected = head(tf.constant(support[:, None, :2]), tf.constant(query[:, None]), False)[:, 0, 0]
    with serving(dynfew.export(tmp_path / "run", tmp_path / "export", shots=[2])) as session:
        close(session("shot_2", support=support[:, :2], query=query)["logit"], expected, 1e-3)
        close(
            session("shot_any", support=support, count=[2] * 3, query=query)["logit"],
            expected,
            1e-3,
        )


def test_a_gallerys_shots_go_by_its_examples(of_gallery, enrolled):
    predictor, rng = enrolled._predictor(), np.random.default_rng(0)
    vectors, patches = (x + 1 for x in (random(3, 21, SIZE), random(3, 21, 4, 15)))
    images = Features(vectors, patches)
    used = np.float32(np.arange(20) < rng.integers(17, 21, (3, 1)))
    support, query = (images.take((slice(None), part)) for part in (slice(20), slice(20, None)))
    inputs = {
        "support": support.vector,
        "query": query.vector[:, 0],
        "count": used.sum(1).astype(int),
    }
    more = {"support_patches": support.patches, "query_patches": query.patches[:, 0]}
    close(
        of_gallery("patch_shot_any", **inputs, **more)["logit"],
        live(predictor.model, predictor.classifier, support, used, query),
        1e-3,
    )
    task = support.without_patches(), used, query.without_patches()
    expected = live(predictor.model, predictor.classifier, *task)
    close(of_gallery("shot_any", **inputs)["logit"], expected, 1e-3)


def test_verify_refuses_a_label_that_is_not_enrolled(of_gallery):
    with pytest.raises(InvalidArgumentError, match="not a class"):
        of_gallery("verify", images=FILES[:1], label=[b"3"])


def test_n_way_answers_as_a_gallery_of_its_examples_would(backbone, photos, tmp_path):
    """On a backbone that was trained on the domain, neither adds colour."""
    files = [*photos.glob("2/*"), *photos.glob("10/*"), *photos.glob("d/*")]
    gallery = dynfew.Gallery(tmp_path / "g")
    gallery.enroll([photos / name for name in ("2", "10", "d")], backbone=backbone, exact=True)
    support = [b"padding", *(file.read_bytes() for file in files)]
    labels = [b"", *(file.parent.name.encode() for file in files)]
    path = dynfew.export(backbone=backbone, output=tmp_path / "export", shots=[1], unlabelled=files)
    domain = json.loads((path / "assets.extra/dynfew.json").read_text())["domain"]
    assert domain == {"measured_on": "unlabelled photos", "photos": 10}
    with serving(path) as session:
        inputs = {"support": [support] * 7, "support_labels": [labels] * 7}
        answer = session("n_way", **inputs, query=[*FILES, b"not an image"])
        with pytest.raises(InvalidArgumentError, match="labelled example"):
            session("n_way", support=[support], support_labels=[[b""] * 11], query=FILES[:1])
    assert answer["ok"].tolist() == [True] * 6 + [False] and not answer["probabilities"][:, 0].any()
    for row, expected in enumerate(gallery.predict(FILES, exact=True)):
        shares = dict(zip(labels, answer["probabilities"][row], strict=True))
        assert answer["label"][row].decode() == expected.label
        # The temperatures differ, so only the ratios of the margins can agree.
        found = np.diff(np.log([shares[each.label.encode()] for each in expected.top]))
        margins = np.diff(np.log([each.probability for each in expected.top]))
        close(found / found.sum(), margins / margins.sum(), 0.02)


def test_an_empty_batch_gets_an_empty_answer(either):
    none = np.zeros(0, object)
    assert either("embed", images=none)["features"].shape == (0, SIZE)
    assert either("shot_2", support=random(0, 2, SIZE), query=random(0, SIZE))["logit"].shape == (
        0,
    )
    if "verify" in either.signatures:
        assert either("serving_default", images=none)["top_labels"].shape == (0, len(CLASSES))


def test_an_inspection_exports_like_any_gallery(model, tmp_path):
    gallery = dynfew.Gallery(tmp_path / "g")
    good = [picture(3, variant) for variant in range(200, 208)]
    gallery.enroll(good, "d", model=model, exact=True, inspection=True)
    with serving(gallery.export(tmp_path / "export", shots=[1])) as session:
        served = session("serving_default", images=FILES)
    expected = gallery.predict(FILES, exact=True)
    assert served["known"].tolist() == [a.known for a in expected] == [k == 3 for k in range(6)]
    close(served["known_probability"], [a.known_probability for a in expected], 0.02)


def test_unusable_rows_are_flagged_and_the_rest_go_on(of_gallery):
    answer = of_gallery("serving_default", images=[FILES[0], *REFUSED.values(), FILES[1]])
    assert dict(zip(REFUSED, answer["ok"][1:-1], strict=True)) == dict.fromkeys(REFUSED, False)
    assert not any(answer["label"][1:-1]) and not answer["known"][1:-1].any()
    for row, file in ((0, FILES[0]), (-1, FILES[1])):
        alone = of_gallery("serving_default", images=[file])
        assert answer["ok"][row] and answer["label"][row] == alone["label"][0]
        close(answer["top_probabilities"][row], alone["top_probabilities"][0])


def test_damaged_pixel_data_fails_only_its_own_row(of_gallery):
    jpeg, png = (encode(picture(2, 90), format) for format in ("JPEG", "PNG"))
    scan, pixels = jpeg.index(b"\xff\xda") + 40, png.index(b"IDAT") + 20
    damaged = [
        jpeg[:scan] + b"\xff\xc4\xff\xff" + jpeg[scan + 4 :],
        png[:pixels] + bytes(9) + png[pixels + 9 :],
    ]
    for file in damaged:
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.io.decode_image(file)
    answer = of_gallery("serving_default", images=[jpeg, *damaged, png])
    assert answer["ok"].tolist() == [True, False, False, True]


@pytest.mark.parametrize("name", FORMS)
def test_the_graph_decodes_to_pillows_pixels(graph_decoder, name):
    data = FORMS[name][0]
    pixels, ok = graph_decoder([data])
    assert ok[0]
    close(pixels[0].numpy().astype(int), reading.pixels(reading.decode(data), 24, "bicubic"), 2)


@pytest.mark.parametrize("resample", ["bicubic", "bilinear"])
def test_the_graph_resizes_as_pillow_does(resample):
    sizes, rng = [(1, 1), (5, 700), (24, 24), (1500, 1100)], np.random.default_rng(0)
    noises = [Image.fromarray(rng.integers(0, 2, size, np.uint8) * 255) for size in sizes]
    found, _ = decode(tf.constant([*map(encode, noises)]), 24, resample)
    close(
        found.numpy().astype(int),
        [reading.pixels(x.convert("RGB"), 24, resample) for x in noises],
        2,
    )


@settings(max_examples=150)
@given(
    st.sampled_from([b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"RIFF", b"GIF89a", b"BM"]),
    st.binary(max_size=90),
)
def test_a_broken_header_never_fails_the_batch(graph_decoder, magic, rest):
    assert graph_decoder([magic + rest, FILES[0]])[1].numpy().tolist() == [False, True]


def test_the_request_bodies_in_the_docs_get_their_answers(of_model, of_gallery, tmp_path):
    def send(session, example):
        script = "curl() { cat; }\n" + serving_examples.CURL[example]
        text = subprocess.check_output(["sh", "-c", script], cwd=tmp_path)
        body = json.loads(text, object_hook=lambda o: b64decode(o["b64"]) if "b64" in o else o)
        [row] = body["instances"]
        inputs = row if isinstance(row, dict) else {"images": row}
        inputs = {key: [v.encode() if isinstance(v, str) else v] for key, v in inputs.items()}
        answer = session(body.get("signature_name", "serving_default"), **inputs)
        assert answer["ok"].tolist() == [True]
        return answer

    serving_examples.write_photos(tmp_path)
    assert send(of_gallery, "classify")["label"][0].decode() == "café x"
    assert send(of_gallery, "verify")["match_probability"][0] > 0.5
    assert send(of_gallery, "embed")["features"].shape == (1, SIZE)
    assert send(of_model, "compare")["probability"][0] > 0.5


def as_json(x):
    return {"b64": b64encode(x).decode()} if isinstance(x, bytes) else x.tolist()


def test_dynfew_serve_answers_every_signature_as_the_export_does(
    of_model, of_gallery, model_server, enrolled
):
    with served(enrolled) as gallery_server:
        for session, address in ((of_model, model_server), (of_gallery, gallery_server)):
            metadata = ask(address, "/v1/models/dynfew/metadata")[1]["metadata"]["signature_def"]
            assert metadata["signature_def"].keys() == session.signatures.keys()
            for name, signature in session.signatures.items():
                request = request_for(signature)
                body = json.dumps({"signature_name": name, "inputs": request}, default=as_json)
                found, expected = ask(address, body=body)[1]["outputs"], session(name, **request)
                assert found.keys() == expected.keys(), name
                for key, value in expected.items():
                    if value.dtype == object:
                        assert found[key] == np.vectorize(bytes.decode)(value).tolist(), name
                    else:
                        close(np.float32(found[key]), value, 0.02 * max(1, np.abs(value).max()))


@pytest.mark.parametrize("case", [case for case in BAD_REQUESTS if case not in ("nan", "infinity")])
def test_dynfew_serve_refuses_what_the_export_does(model_server, case):
    name, inputs = BAD_REQUESTS[case]
    inputs = {"support": random(1, 2, SIZE), "query": random(1, SIZE)} | inputs
    body = json.dumps({"signature_name": name, "inputs": inputs}, default=as_json)
    status, reply, _ = ask(model_server, body=body)
    assert status == 400 and len(reply["error"]) < 200


def test_a_models_server_says_which_example_it_cannot_read(model_server):
    good = as_json(FILES[0])
    rows = [{"support": [good, "a.jpg"], "count": count, "query": good} for count in (1, 2)]
    padded, bad = ask(model_server, body={"instances": rows})[1]["predictions"]
    assert padded["ok"] and "error" not in padded
    assert not bad["ok"] and bad["error"].startswith("support 1: ")
    assert ask(model_server, body=FILES[0])[0] == 400
    rows = [{"support": [good] * 200, "count": 1, "query": good}] * 3
    assert ask(model_server, body={"instances": rows})[0] == 413


def test_the_client_in_the_docs_works_with_both_servers(
    of_model, model_server, tmp_path, monkeypatch
):
    def in_the_runtime(_, data):
        body = json.loads(data, object_hook=lambda o: b64decode(o["b64"]) if "b64" in o else o)
        rows = [x if isinstance(x, dict) else {"images": x} for x in body["instances"]]
        found = of_model(body["signature_name"], **{k: [x[k] for x in rows] for k in rows[0]})
        rows = [{key: x[row] for key, x in found.items()} for row in range(len(rows))]
        return io.StringIO(json.dumps({"predictions": rows}, default=as_json))

    def chances():
        exec(serving_examples.CLIENT.replace("http://localhost:8501", model_server), names := {})
        return [answer["probability"] for answer in names["answers"]]

    serving_examples.write_photos(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    from_ours = chances()
    monkeypatch.setattr(urllib.request, "urlopen", in_the_runtime)
    close(chances(), from_ours, 0.02)
    assert from_ours[0] > 0.5 > from_ours[1]
