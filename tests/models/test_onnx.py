import os
import pickle

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from PIL import Image

from curation import storage
from curation.errors import CurationError
from curation.models import export, loading, locating, onnx_runtime
from curation.models.embedder import Embedder
from curation.models.face import Preprocessing
from curation.models.settings import ExtractSettings

WEIGHTS = {
    "w": (4, 3, 3, 3),
    "b": (4,),
    "g": (4, 2, 3, 3),
    "slope": (4, 1, 1),
    "fc": (4, 5),
    "fc_t": (5, 4),
    "fc_b": (5,),
}
STEM = "c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w, b)\n"
POOL = "\np = GlobalAveragePool(h)\ny = Flatten(p)"
VECTOR = STEM + "p = GlobalAveragePool(c)\nf = Flatten(p)\n"


def constant(name, values, kind="int64"):
    return f"{name} = Constant<value={kind}[{len(values)}]{{{','.join(map(str, values))}}}>()\n"


GRAPHS = {
    "residual": STEM
    + "a = PRelu(c, slope)\nd = Conv<group=2, dilations=[2,2], pads=[2,2,2,2]>(a, g)\nh = Add(a, d)"
    + POOL,
    "gate": STEM + "m = GlobalAveragePool(c)\ns = Sigmoid(m)\nh = Mul(c, s)" + POOL,
    "broadcast sum": STEM + "m = GlobalAveragePool(c)\nd = Conv<group=2>(c, g)\nh = Add(d, m)" + POOL,
    "constant on the left": STEM + "h = Sub(slope, c)" + POOL,
    "batch norm": STEM + "v = Mul(b, b)\nh = BatchNormalization<epsilon=0.5>(c, b, v, b, v)" + POOL,
    "pools": STEM + "m = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,0]>(c)\nr = LeakyRelu<alpha=0.3>(m)\n"
    "h = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)" + POOL,
    "colour swap": constant("s", [-1])
    + constant("e", [-9])
    + constant("a", [1])
    + "z = Slice(x, s, e, a, s)\nc = Conv(z, w)\nh = Relu(c)"
    + POOL,
    "gemm": VECTOR + "d = Dropout(f)\ny = Gemm<transB=1, alpha=2.0, beta=0.5>(d, fc_t, fc_b)",
    "view": STEM + constant("zero", [0]) + constant("rest", [-1]) + "p = GlobalAveragePool(c)\ns = Shape(p)\n"
    "n = Gather(s, zero)\nt = Concat<axis=0>(n, rest)\nf = Reshape(p, t)\ny = MatMul(f, fc)",
    "normalised": VECTOR + "tiny = Constant<value=float{0.001}>()\nn = ReduceL2<axes=[1]>(f)\nk = Clip(n, tiny)\n"
    "s = Shape(f)\ne = Expand(k, s)\ny = Div(f, e)",
}


def write(path, nodes, shape="N,3,112,112"):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> face (float[{shape}] x) => (float[A,B] y) {{ {nodes} }}'
    )
    random = np.random.default_rng(0)
    for name, size in WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(size=size).astype("f4"), name))
    onnx.save(model, path)
    return path


def oracle(path, images):
    session = onnx_runtime.session(path)
    feeds = ({session.get_inputs()[0].name: image[None].numpy()} for image in images)
    return torch.from_numpy(np.concatenate([session.run(None, feed)[0] for feed in feeds]))


def embedded(model, pixels):
    embedder = Embedder(model, ExtractSettings(mirror=False, precision="float32"), "cpu")
    return torch.from_numpy(embedder([Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]))


@pytest.mark.parametrize("batch", ["N", "1"])
@pytest.mark.parametrize("name", GRAPHS)
def test_translation_matches_onnxruntime(name, batch, pixels, tmp_path):
    path = write(tmp_path / "face.onnx", GRAPHS[name], f"{batch},3,112,112")
    model = loading.load(path)
    assert list(model.parameters())
    expected = oracle(path, pixels / 127.5 - 1)
    torch.testing.assert_close(model(pixels), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(embedded(model, pixels), expected, rtol=1e-4, atol=1e-4)
    export.to_onnx(model, tmp_path / "again.onnx")
    again = loading.load(tmp_path / "again.onnx")
    assert list(again.parameters())
    torch.testing.assert_close(again(pixels), expected, rtol=1e-4, atol=1e-4)


def test_a_real_model_matches_onnxruntime(shared, pixels):
    path = shared / "models" / "mobilefacenet.onnx"
    torch.testing.assert_close(loading.load(path)(pixels), oracle(path, pixels / 127.5 - 1), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("nodes", [STEM + "h = Tanh(c)" + POOL, "h = Conv<pads=[0,0,1,1]>(x, w)" + POOL])
@pytest.mark.parametrize("batch", ["N", "1"])
def test_other_graphs_run_in_onnxruntime_without_telemetry(nodes, batch, pixels, tmp_path, caplog, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    path = write(tmp_path / "face.onnx", nodes, f"{batch},3,112,112")
    export.to_onnx(pickle.loads(pickle.dumps(loading.load(path))), tmp_path / "again.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert "runs in onnxruntime" in caplog.text
    model = loading.load(tmp_path / "again.onnx")
    assert Embedder(model, ExtractSettings()).precision == "float32"
    torch.testing.assert_close(embedded(model, pixels), oracle(path, pixels / 127.5 - 1), rtol=1e-4, atol=1e-4)


def normalising(shift, operator, factor):
    constants = constant("m", [shift], "float") + constant("s", [factor], "float")
    return constants + f"i = Identity(x)\nu = Sub(i, m)\nv = {operator}(u, s)\nh = Conv(v, w)" + POOL


@pytest.mark.parametrize("nodes", [normalising(127.5, "Mul", 0.0078125), normalising(127.5, "Div", 128.0)])
def test_a_graph_that_normalises_is_fed_plain_pixels(nodes, pixels, tmp_path):
    path = write(tmp_path / "face.onnx", nodes)
    torch.testing.assert_close(embedded(loading.load(path), pixels), oracle(path, pixels.float()), rtol=1e-4, atol=1e-4)


def test_an_unclear_range_must_be_stated(tmp_path):
    path = write(tmp_path / "face.onnx", normalising(0.5, "Div", 0.5))
    with pytest.raises(CurationError, match=r"State `mean` and `scale` in face\.yaml"):
        loading.load(path)
    (tmp_path / "face.yaml").write_text("\ufeffMean: 0\r\nscale: 255\r\ncolour: bgr\r\n", encoding="utf-8")
    assert loading.load(path).preprocessing == Preprocessing(112, "BGR", 0, 255)
    assert locating.files(path) == [path, tmp_path / "face.yaml"]


@pytest.mark.parametrize("shape", ["N,112,112,3", "N,1,112,112", "N,3,112,96", "1,3,640,640", "N,128"])
def test_a_wrong_input_shape_is_named(shape, tmp_path):
    with pytest.raises(CurationError, match=f"face.onnx takes {shape.replace(',', ' x ')}.*N x 3 x 112 x 112"):
        loading.load(write(tmp_path / "face.onnx", GRAPHS["gemm"], shape))


def test_a_feature_map_is_not_an_embedding(tmp_path):
    with pytest.raises(CurationError, match="gives 1 x 4 x 56 x 56"):
        loading.load(write(tmp_path / "face.onnx", STEM + "y = Relu(c)"))


def test_a_detector_is_refused(shared):
    with pytest.raises(CurationError, match="face recognition model"):
        loading.load(shared / "models" / "yunet.onnx")


def test_a_later_format_is_refused(tmp_path):
    model = onnx.load(write(tmp_path / "face.onnx", GRAPHS["gemm"]))
    onnx.helper.set_model_props(model, {export.PREPROCESSING_KEY: "{}", "schema_version": "2"})
    onnx.save(model, tmp_path / "face.onnx")
    with pytest.raises(CurationError, match="format version 2"):
        loading.load(tmp_path)


def move_weights(path, location, **options):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=location, size_threshold=0, **options)


@pytest.mark.parametrize("location", ["face.onnx_data", "face.onnx.data", "weights/all.bin", None])
def test_the_digest_covers_every_file_of_weights(location, tmp_path):
    path = write(tmp_path / "face.onnx", GRAPHS["gemm"])
    assert locating.digest(path) == storage.digest(storage.file_digest(path))
    (tmp_path / "weights").mkdir()
    move_weights(path, location, all_tensors_to_one_file=location is not None)
    weights = sorted(file for file in tmp_path.rglob("*") if file.is_file() and file != path)
    assert locating.files(path) == [path, *weights] and len(weights) == (1 if location else len(WEIGHTS))
    digests = {locating.digest(path)}
    for file in weights:
        file.write_bytes(file.read_bytes()[::-1])
        digests.add(locating.digest(path))
    assert len(digests) == len(weights) + 1
    weights[0].unlink()
    with pytest.raises(CurationError, match=f"face.onnx keeps its weights in .*{weights[0].name}, which is missing"):
        locating.digest(path)


def test_weights_outside_the_folder_are_refused(tmp_path):
    move_weights(path := write(tmp_path / "face.onnx", GRAPHS["gemm"]), "xxxface.bin")
    path.write_bytes(path.read_bytes().replace(b"xxxface.bin", b"../face.bin"))
    with pytest.raises(CurationError, match="outside its own folder"):
        locating.files(path)
