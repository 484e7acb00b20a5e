"""Changes to a graph that spare work and keep its answers, and that OpenVINO does not make itself."""

from typing import Any

from ecam.members.graphs.runtime import openvino


def spare_work(model: Any) -> None:
    """Change an OpenVINO model in place."""
    openvino().passes.ConstantFolding().run_on_model(model)  # a layer norm's axes are computed from shapes
    joins: dict[tuple, Any] = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() == "AvgPool":
            _pool_first(node)
        elif node.get_type_name() == "Concat":
            _extend_earlier_join(node, joins)
        elif node.get_type_name() == "MVN":
            _normalise_as_a_list(node)


def users(output: Any) -> list[Any]:
    """The nodes that read its values."""
    nodes = (user.get_node() for user in output.get_target_inputs())
    return [node for node in nodes if node.get_type_name() != "ShapeOf"]


def _pool_first(pool: Any) -> None:
    """Averaging and a 1 x 1 convolution commute, and averaging leaves fewer positions to convolve."""
    convolved = pool.input_value(0)
    convolution = convolved.get_node()
    if convolution.get_type_name() != "Convolution" or len(convolved.get_target_inputs()) > 1:
        return
    inputs, weights = convolution.input_values()
    shape = convolution.get_attributes()
    if {*list(weights.shape)[2:], *shape["strides"]} != {1} or any(shape["pads_begin"] + shape["pads_end"]):
        return
    _replace(pool.output(0), convolved)
    pool.input(0).replace_source_output(inputs)
    convolution.input(0).replace_source_output(pool.output(0))
    for node in (pool, convolution):
        node.validate_and_infer_types()


def _extend_earlier_join(join: Any, joins: dict[tuple, Any]) -> None:
    """A dense block joins all its layers again after each new one. Two long pieces are copied faster than many."""
    axis, parts = join.get_attributes()["axis"], join.input_values()
    key = (axis, *((part.get_node().get_name(), part.get_index()) for part in parts))
    if key[:-1] in joins:
        shorter = openvino().opset13.concat([joins[key[:-1]], parts[-1]], axis)
        _replace(join.output(0), shorter.output(0))
        join = shorter
    joins[key] = join.output(0)


def _normalise_as_a_list(norm: Any) -> None:
    """A layer norm over the channels of a grid gets its positions as one list.

    Otherwise OpenVINO moves it out from between its transpositions, and then copies the grid twice for it.
    """
    grid, axes = norm.input_value(0), norm.input_value(1).get_node()
    ops, shape = openvino().opset13, list(grid.shape)
    if len(shape) != 4 or axes.get_type_name() != "Constant" or (axes.data % 4).tolist() != [3]:
        return
    listed = ops.reshape(grid, [shape[0], -1, shape[3]], False)
    normalised = ops.mvn(listed, [2], **norm.get_attributes())
    _replace(norm.output(0), ops.reshape(normalised, shape, False).output(0))


def _replace(old: Any, new: Any) -> None:
    for user in old.get_target_inputs():
        user.replace_source_output(new)
