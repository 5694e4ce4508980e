"""`inspect` against real runs of the models, and on graphs that are deep, cyclic or foreign."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from foreign_models import BOUNDARIES, add_tflite, decide, floats, save_agent_policy, save_function

from compiler_opt.export.deployment.saved_model import write_saved_model, write_tflite
from compiler_opt.export.graph.flatten import MAX_COPIES
from compiler_opt.export.inspect import inspect
from compiler_opt.policy.storage import save_policy
from compiler_opt.quiet_tf import tf
from compiler_opt.report.drawing import write_svg

# isort: split
from tensorflow.core.protobuf import saved_model_pb2


def statuses(inspection):
    return {entry.name: entry.status for entry in inspection.inputs}


def assert_in_order(inspection):
    position = {op.name: index for index, op in enumerate(inspection.ops)}
    assert len(position) == len(inspection.ops)
    edges = {(p, op.name) for op in inspection.ops for p in op.predecessors}
    assert edges == {(op.name, s) for op in inspection.ops for s in op.successors}
    assert all(position[source] < position[target] for source, target in edges)


def write_graph(folder, nodes, output, functions=()):
    """A SavedModel of (name, op, inputs) on floats, with the input `x`."""
    meta = (saved := saved_model_pb2.SavedModel()).meta_graphs.add()
    meta.meta_info_def.tags.append("serve")

    def fill(container, nodes):
        for name, op, inputs in nodes:
            container.add(name=name, op=op, input=inputs).attr["T"].type = 1

    meta.graph_def.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    fill(meta.graph_def.node, nodes)
    for name, body, result in functions:
        function = meta.graph_def.library.function.add(ret={"y": result})
        function.signature.name = name
        function.signature.input_arg.add(name="a", type=1)
        function.signature.output_arg.add(name="y", type=1)
        fill(function.node_def, body)
    signature = meta.signature_def["action"]
    signature.inputs["x"].name, signature.inputs["x"].dtype = "x:0", 1
    signature.inputs["x"].tensor_shape.dim.add(size=2)
    signature.outputs["inlining_decision"].name = f"{output}:0"
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory, random_policy):
    folder = tmp_path_factory.mktemp("model")
    write_saved_model(random_policy(), folder)
    write_tflite(folder)
    return folder


def test_all_forms_of_a_policy_have_its_costs_and_inputs(exported, random_policy):
    policy = random_policy()
    for form in (policy, exported, exported / "model.tflite"):
        inspection = inspect(form)
        assert_in_order(inspection)
        assert [layer.macs for layer in inspection.layers] == [x.kernel.size for x in policy.layers]
        assert inspection.macs == sum(x.kernel.size for x in policy.layers)
        live = [entry.name for entry in inspection.inputs if entry.reaches_decision]
        assert live == sorted(policy.used_names)
        assert statuses(inspection)["discount"] == "disconnected"
        assert not inspection.not_understood
    inspection = inspect(policy)
    assert [layer.name for layer in inspection.layers] == ["hidden_0", "hidden_1", "score"]
    assert inspection.parameters == sum(x.kernel.size + x.bias.size for x in policy.layers)
    assert {entry.name for entry in inspection.inputs if entry.declared_unused} == policy.unused
    assert inspection.ops == inspect(exported).ops, "names do not depend on the tracing"


def test_tflite_shapes_and_types_are_those_of_a_real_run(exported):
    interpreter = tf.lite.Interpreter(
        str(exported / "model.tflite"), experimental_preserve_all_tensors=True
    )
    interpreter.allocate_tensors()
    interpreter.invoke()
    real = set()
    for detail in interpreter.get_tensor_details():
        if detail["name"]:
            tensor = interpreter.get_tensor(detail["index"])
            real.add((detail["name"].split(";")[0], tensor.dtype.name, tensor.shape))
    ops = [op for op in inspect(exported / "model.tflite").ops if op.kind != "Input"]
    shown = {(op.name.split("#")[0], op.outputs[0].dtype, op.outputs[0].shape) for op in ops}
    assert len(shown) > 50 and shown <= real


def test_inferred_shapes_and_types_are_those_of_a_real_run(tmp_path):
    """The inner function takes any batch, so the file does not hold these shapes."""

    @tf.function(input_signature=[tf.TensorSpec([None, None]), tf.TensorSpec([None, 4])])
    def inner(x, kernel):
        product = tf.matmul(x, kernel, name="product")
        left, right = tf.split(product, 2, 1, name="halves")
        stacked = tf.stack([left, right, left], name="stacked")
        flat = tf.reshape(stacked, [tf.shape(x)[0], -1], name="flat")
        best = tf.argmax(flat, 1, name="best")
        top = tf.math.top_k(flat, 2, name="top").indices
        ranks = tf.raw_ops.Bucketize(input=flat, boundaries=[0.0, 1.0], name="ranks")
        names = ("product", "halves", "stacked", "flat", "best", "top", "ranks")
        return dict(zip(names, (product, right, stacked, flat, best, top, ranks), strict=True))

    outer = tf.function(lambda x, kernel: inner(x, kernel), autograph=False)
    inputs = [tf.TensorSpec((5, 3), tf.float32, "x")]
    save_function(tmp_path, lambda v, kernel: outer(v["x"], kernel), inputs, kernel=np.ones((3, 4)))
    inspection = inspect(tmp_path)
    ops = {op.name: op for op in inspection.ops}
    real = tf.saved_model.load(str(tmp_path)).signatures["action"](x=tf.ones((5, 3)))
    assert len(real) == 7
    for name, tensor in real.items():
        inferred = ops[name].outputs[-1]
        assert (inferred.dtype, inferred.shape) == (tensor.dtype.name, tuple(tensor.shape)), name
    assert (inspection.parameters, inspection.macs) == (12, 60)


def test_a_tf_agents_policy_is_understood_in_both_forms(tmp_path):
    vocabularies = {"a": BOUNDARIES, "b": BOUNDARIES, "missing": None, "constant": [0.0] * 9}
    add_tflite(save_agent_policy(tmp_path, vocabularies))
    for form in (tmp_path, tmp_path / "model.tflite"):
        inspection = inspect(form)
        assert not inspection.not_understood
        assert inspection.macs == 6 * 8 + 8 * 2
        found = statuses(inspection)
        assert [found[name] for name in vocabularies] == ["live", "live", "disconnected", "dead"]
    assert inspect(tmp_path).parameters == 6 * 8 + 8 + 8 * 2 + 2


@pytest.mark.parametrize("seed", range(4))
def test_an_input_is_live_exactly_when_it_has_a_path_of_nonzero_weights(seed, tmp_path):
    random = np.random.default_rng(seed)
    names = [f"f{index}" for index in range(8)]
    first, second = (random.random(s) * (random.random(s) < 0.35) for s in ((8, 5), (5, 1)))
    mask = np.float32(random.random(8) < 0.8)

    def model(values, first, second):
        return decide(tf.nn.relu((floats(values, *names) * mask) @ first) @ second - 1)

    add_tflite(save_function(tmp_path, model, names, first=first, second=second))
    wanted = dict(zip(names, (mask * (first @ second)[:, 0] > 0).tolist(), strict=True))
    for form in (tmp_path, tmp_path / "model.tflite"):
        assert {entry.name: entry.reaches_decision for entry in inspect(form).inputs} == wanted


def test_loops_and_branches_are_followed(tmp_path):
    def model(values, gain):
        x, late, idle = (floats(values, name) for name in ("x", "late", "idle"))
        total, _, _ = tf.while_loop(
            lambda total, step, spare: tf.reduce_sum(total) < 100,
            lambda total, step, spare: (total @ gain + step, step + late, spare + idle),
            (x, tf.ones((1, 1)), x),
        )
        chosen = tf.cond(values["switch"][0] > 0, lambda: tf.tanh(total), lambda: -total)
        return decide(chosen)

    add_tflite(save_function(tmp_path, model, ["x", "late", "idle", "switch"], gain=[[2]]))
    for form in (tmp_path, tmp_path / "model.tflite"):
        inspection = inspect(form)
        live = {entry.name for entry in inspection.inputs if entry.reaches_decision}
        assert live == {"x", "late", "switch"}
        assert {"while", "if", "tanh"} <= {op.kind.lower() for op in inspection.ops}
        write_svg(inspection, tmp_path / "graph.svg")


def test_a_cycle_and_an_unknown_op_are_survived_and_named(tmp_path, cli):
    nodes = [("a", "AddV2", ["x", "b"]), ("b", "Frobnicate", ["a"]), ("c", "Relu", ["b"])]
    nodes += [("loop", "Identity", ["loop"]), ("d", "AddV2", ["c", "loop"])]
    inspection = inspect(write_graph(tmp_path, nodes, "d"))
    assert statuses(inspection) == {"x": "live"}
    assert "b" in inspection.not_understood
    assert "Frobnicate" in cli("inspect", tmp_path).out.partition("not understood")[2]


def test_recursion_and_doubling_calls_are_bounded(tmp_path):
    functions = [("f0", [("n", "Neg", ["a"]), ("again", "f0", ["n:y:0"])], "again:y:0")]
    for level in range(1, 40):  # 2**39 calls, if all were followed
        body = [("one", f"f{level - 1}", ["a"]), ("two", f"f{level - 1}", ["one:y:0"])]
        functions.append((f"f{level}", body, "two:y:0"))
    inspection = inspect(write_graph(tmp_path, [("y", "f39", ["x"])], "y", functions))
    assert sum(op.kind == "Neg" for op in inspection.ops) == MAX_COPIES
    assert inspection.not_understood and statuses(inspection) == {"x": "live"}


def test_three_thousand_ops_with_countless_paths(tmp_path):
    names = ["x", "x", *(f"n{index}" for index in range(3000))]
    nodes = [(names[i], "AddV2", names[i - 2 : i]) for i in range(2, len(names))]
    inspection = inspect(write_graph(tmp_path, nodes[::-1], names[-1]))
    assert [op.name for op in inspection.ops] == names[1:]
    assert str(inspection.ops[-1].outputs[0]) == "float32[2]"
    write_svg(inspection, tmp_path / "graph.svg")


def test_the_command_prints_tables_json_and_a_drawing(random_policy, cli, tmp_path):
    policy, path = random_policy(), tmp_path / "<script>&"
    save_policy(policy, path)
    macs = sum(layer.kernel.size for layer in policy.layers)
    outcome = cli("inspect", path, "--svg", tmp_path / "graph.svg")
    assert f"{macs:,}" in outcome.out and "no, as declared: it ends at unused/mul" in outcome.out
    assert cli("inspect", path, "--json").json["macs"] == macs

    root = ElementTree.parse(tmp_path / "graph.svg").getroot()
    assert root.find("{*}title").text == str(path)
    boxes = []
    for group in root.findall("{*}g"):
        if group.find("{*}title") is not None:
            x, y = map(int, group.get("transform")[10:-1].split())
            box = group.find("{*}rect")
            boxes.append((x, y, x + int(box.get("width")), y + int(box.get("height"))))
    assert len(boxes) > len(policy.features)
    assert all(b[2] <= int(root.get("width")) and b[3] <= int(root.get("height")) for b in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
