import os
import pickle
from itertools import product
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from PIL import Image

from curation import storage
from curation.errors import CurationError
from curation.models import export, frozen, loading, locating
from curation.models.embedder import Embedder
from curation.models.face import Preprocessing
from curation.models.graphs import host
from curation.models.settings import ExtractSettings
from tests.simulated_gpu import simulated_gpu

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


def on_features(*nodes):
    """A graph in which `nodes` turn the feature map `c`, of N x 4 x 56 x 56, into `h`."""
    constants = {"zero": [0], "one": [1], "two": [2], "last": [-1], "both": [2, 3], "parts": [1, 3]}
    ending = "\nq = MaxPool<kernel_shape=[9,9], strides=[9,9]>(h)\ny = Flatten(q)"  # which shows where values lie
    return "".join(constant(*item) for item in constants.items()) + STEM + "\n".join(nodes) + ending


def chain(*operators):
    """Each takes the one before. Every result reaches the output."""
    steps = [f"v{n + 1} = {name}(v{n})" for n, name in enumerate(operators)]
    every = ", ".join(f"v{n + 1}" for n in range(len(operators)))
    return on_features("v0 = Identity(c)", *steps, f"h = Concat<axis=1>({every})")


WITH_FIXED_BATCH = list(GRAPHS)
GRAPHS |= {
    "activations": chain("Mish", "Gelu", "Elu<alpha=0.5>", "HardSwish", "Softplus", "Tanh", "HardSigmoid", "Erf"),
    "functions": chain("Sin", "Cos", "Exp", "Reciprocal", "Neg", "Abs", "Sqrt", "Log", 'Gelu<approximate="tanh">'),
    "normalisations": chain("Softmax<axis=1>", "LpNormalization<axis=2>", "Transpose<perm=[0,1,3,2]>", "Softmax"),
    "uneven padding": 'd = Conv<pads=[0,0,1,2], strides=[2,2]>(x, w)\ne = Conv<auto_pad="SAME_LOWER", group=2, '
    'strides=[2,2]>(d, g)\nh = MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER">(e)' + POOL,
    "ceiling": on_features("h = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(c)"),
    "pads": on_features(
        constant("m", [0, 0, 1, 2, 0, 0, 3, 0]),
        'r = Pad<mode="reflect">(c, m)\nk = Constant<value=float{2}>()',
        "h = Pad(r, m, k)",
    ),
    "max feature map": on_features(
        "l, r = Split<axis=1, num_outputs=2>(c)\nm = Max(l, r)\ns, t = Split<axis=1>(c, parts)\nn = Min(s, t)",
        "h = Concat<axis=1>(m, n)",
    ),
    "choice": on_features("k = Greater(c, slope)\nn = Not(k)\nf = Cast<to=1>(n)\nh = Where(k, c, f)"),
    "reductions": on_features(
        "m = ReduceMean(c, both)\ns = ReduceSum<keepdims=0>(c, one)\nu = Unsqueeze(s, one)\nt = ReduceMax(c, last)",
        "k = GlobalMaxPool(c)\nh = Sum(m, u, t, k)",
    ),
    "gather": on_features(
        constant("i", [3, -2, 0]), "d = Gather<axis=1>(c, i)\nh = InstanceNormalization(c, b, b)"
    ).replace("MaxPool<kernel_shape=[9,9], strides=[9,9]>(h)", "Concat<axis=1>(h, d)"),
    "resize": on_features(
        constant("k", [1, 1, 0.5, 2], "float"),
        'r = Resize<mode="linear">(c, , k)',
        'h = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(r, , k)',
    ),
    "branch": STEM
    + constant("one", [1])
    + constant("two", [2])
    + constant("both", [2, 3])
    + "p = GlobalAveragePool(c)\ns = Shape(p)\nn = Gather(s, two)\nk = Equal(n, one)\n"
    "y = If<then_branch = a () => (float t) { t = Squeeze(p, both) }, "
    "else_branch = b () => (float e) { e = Flatten(c) }>(k)",
}


def write(path, nodes, shape="N,3,112,112"):
    opset = 17 if "axes=" in nodes else 20
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> face (float[{shape}] x) => (float[A,B] y) {{ {nodes} }}'
    )
    random = np.random.default_rng(0)
    for name, size in WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(size=size).astype("f4"), name))
    onnx.save(model, path)
    return path


def oracle(path, images):
    """The graph as written: onnxruntime's fused int8 kernels overflow on a CPU without VNNI."""
    options = host.session(path).get_session_options()  # which turns the telemetry off
    import onnxruntime

    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    feeds = ({session.get_inputs()[0].name: image[None].numpy()} for image in images)
    return torch.from_numpy(np.concatenate([session.run(None, feed)[0] for feed in feeds]))


def embedded(model, pixels, device="cpu"):
    embedder = Embedder(model, ExtractSettings(mirror=False, precision="float32"), device)
    return torch.from_numpy(embedder([Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]))


@pytest.mark.parametrize(("name", "batch"), [*product(GRAPHS, "N"), *product(WITH_FIXED_BATCH, "1"), ("view", "2")])
def test_translation_matches_onnxruntime(name, batch, pixels, tmp_path):
    path = write(tmp_path / "face.onnx", GRAPHS[name], f"{batch},3,112,112")
    model = pickle.loads(pickle.dumps(loading.load_trainable(path)))
    assert list(model.parameters())
    expected = oracle(write(tmp_path / "free.onnx", GRAPHS[name]), pixels / 127.5 - 1)
    torch.testing.assert_close(model(pixels), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(embedded(loading.load(path), pixels), expected, rtol=1e-4, atol=1e-4)
    export.to_onnx(model, tmp_path / "again.onnx")
    again = loading.load_trainable(tmp_path / "again.onnx")
    assert list(again.parameters())
    torch.testing.assert_close(again(pixels), expected, rtol=1e-4, atol=1e-4)


def test_a_real_model_matches_onnxruntime(shared, pixels):
    path = shared / "models" / "mobilefacenet.onnx"
    torch.testing.assert_close(loading.load(path)(pixels), oracle(path, pixels / 127.5 - 1), rtol=1e-3, atol=1e-4)


@pytest.fixture
def on_gpu(monkeypatch):
    """Features from a simulated GPU, which must be where the convolutions run."""
    monkeypatch.setattr("curation.models.backends.pytorch.CUDA_BATCH", 4)

    def embed(model, pixels):
        crops = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]
        with simulated_gpu() as gpu:
            embedder = Embedder(model, ExtractSettings(mirror=False, precision="float32"), "auto")
            gpu.host_values.clear()
            features = embedder(crops)
        assert gpu.operations["convolution"] and not gpu.host_values["convolution"]
        return torch.from_numpy(features)

    return embed


@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "resize"])  # which the simulation cannot run
def test_every_operator_runs_on_the_gpu(name, on_gpu, pixels, tmp_path):
    path = write(tmp_path / "face.onnx", GRAPHS[name])
    expected = oracle(path, pixels / 127.5 - 1)
    torch.testing.assert_close(on_gpu(loading.load(path), pixels), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "node", ["h = LRN<size=3>(c)", "k, s, z = DynamicQuantizeLinear(c)\nh = DequantizeLinear(k, s, z)"]
)
@pytest.mark.parametrize("batch", ["N", "1"])
def test_an_odd_node_alone_runs_in_onnxruntime_without_telemetry(
    node, batch, on_gpu, pixels, tmp_path, caplog, monkeypatch
):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    path = write(tmp_path / "face.onnx", STEM + node + POOL, f"{batch},3,112,112")
    export.to_onnx(pickle.loads(pickle.dumps(loading.load(path))), tmp_path / "again.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    model, expected = loading.load(tmp_path / "again.onnx"), oracle(path, pixels / 127.5 - 1)
    for features in (embedded(model, pixels), on_gpu(model, pixels)):
        torch.testing.assert_close(features, expected, rtol=1e-4, atol=1e-4)
    assert "nodes run on the CPU" in caplog.text
    with pytest.raises(CurationError, match=r"face\.onnx cannot be trained: only onnxruntime runs its (LRN|Dyn)"):
        loading.load_trainable(path)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.filterwarnings("ignore")
def test_a_transformer_traced_on_one_image_and_relabelled(opset, transformer, on_gpu, pixels, tmp_path):
    """As InsightFace's torch2onnx.py writes it: the batch is called free, and the graph's constants say 1."""
    path, images = tmp_path / "face.onnx", pixels / 127.5 - 1
    torch.onnx.export(transformer, (images[:1],), path, opset_version=opset, dynamo=False)
    graph = onnx.load(path)
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "None"
    onnx.save(graph, path)
    model, expected = loading.load(path), transformer(images).detach()
    assert (network := model.network.thaw()).at_once and not frozen.on_host(network)
    for features in (model(pixels), embedded(model, pixels), on_gpu(model, pixels)):
        torch.testing.assert_close(features, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_a_quantised_graph_that_lists_its_weights_as_inputs(form, on_gpu, pixels, tmp_path):
    nodes = constant("m", [127.5], "float") + constant("s", [1 / 128], "float") + "u = Sub(x, m)\nv = Mul(u, s)\n"
    nodes += "c = Conv<strides=[4,4]>(v, w, b)\na = PRelu(c, slope)\nd = Conv<group=2, pads=[1,1,1,1]>(a, g)\n"
    nodes += "h = Add(a, d)\np = GlobalAveragePool(h)\nf = Flatten(p)\ny = Gemm<transB=1>(f, fc_t, fc_b)"
    path, listed = write(tmp_path / "face.onnx", nodes), tmp_path / "listed.onnx"
    host.session(path)  # turns the telemetry off
    from onnxruntime import quantization

    feeds = iter({"x": image[None].float().numpy()} for image in pixels)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(path, path, reader, quantization.QuantFormat[form], per_channel=form == "QDQ")
    graph = onnx.load(path)
    for name, shape in [
        ("replaced", [4, 3, 3, 3]),
        *((tensor.name, tensor.dims) for tensor in graph.graph.initializer),
    ]:
        graph.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    onnx.save(graph, listed)

    model, expected = loading.load(listed), oracle(path, pixels.float())
    assert model.preprocessing == Preprocessing(mean=0, scale=1) and not frozen.on_host(model.network.thaw())
    for features in (embedded(model, pixels), on_gpu(model, pixels)):
        assert (features - expected).norm() < 0.02 * expected.norm()
    with pytest.raises(CurationError, match="quantised"):
        loading.load_trainable(listed)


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
    weights[0].write_bytes(b"")
    with pytest.raises(CurationError, match="ends before the weights"):
        loading.load(path)
    weights[0].unlink()
    with pytest.raises(CurationError, match=f"face.onnx keeps its weights in .*{weights[0].name}, which is missing"):
        locating.digest(path)


def test_weights_outside_the_folder_are_refused(tmp_path):
    move_weights(path := write(tmp_path / "face.onnx", GRAPHS["gemm"]), "xxxface.bin")
    path.write_bytes(path.read_bytes().replace(b"xxxface.bin", b"../face.bin"))
    with pytest.raises(CurationError, match="outside its own folder"):
        locating.files(path)
