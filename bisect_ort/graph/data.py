"""Lists, reads and edits the tensors of a case, whether they are inputs, initializers or Constant nodes."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from bisect_ort.graph.case import Array, Case, Feed, arrays_in
from bisect_ort.graph.walk import all_nodes, graphs_in, is_constant
from bisect_ort.graph.weights import read_tensor

LONGEST_SHAPE = 16


@dataclass(frozen=True)
class DataTensor:
    """The name, type and shape of an input or a stored tensor, without its elements."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fed: bool = False
    is_sparse: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def looks_like_shape(self) -> bool:
        """Whether this is a short list of int64, as sizes, axes and pads are."""
        return self.dtype == np.int64 and len(self.shape) <= 1 and self.size <= LONGEST_SHAPE


def _stored(model: ModelProto) -> Iterator[tuple[str, TensorProto, bool]]:
    """Yields each tensor that the model stores, as its name, the tensor, and whether it is sparse."""
    for graph in graphs_in(model.graph):
        yield from ((tensor.name, tensor, False) for tensor in graph.initializer)
        yield from ((sparse.values.name, sparse.values, True) for sparse in graph.sparse_initializer)
    for node in filter(is_constant, all_nodes(model)):
        if node.output and node.attribute and node.attribute[0].HasField("t"):
            yield node.output[0], node.attribute[0].t, False


def data_tensors(case: Case) -> list[DataTensor]:
    """Lists the inputs and the stored tensors of a case.

    An input has the shape that it has in the last run, and a sequence has that of its first tensor.
    """
    tensors = []
    for name, feed in case.runs[-1].items() if case.runs else ():
        if feed.dtype is not None:
            shape = arrays_in(feed.load())[0].shape if feed.shape is None else feed.shape
            tensors.append(DataTensor(name, feed.dtype, shape, is_fed=True))
    for name, tensor, is_sparse in _stored(case.model):
        if tensor.data_type in helper.get_all_tensor_dtypes():
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensors.append(DataTensor(name, dtype, tuple(tensor.dims), is_sparse=is_sparse))
    return tensors


def read_data(case: Case, wanted: Iterable[str]) -> dict[str, list[Array]]:
    """Returns the arrays of each wanted name, of every run if it is an input. A malformed tensor has none."""
    arrays = {name: [a for run in case.runs if name in run for a in arrays_in(run[name].load())] for name in wanted}
    for name, tensor, _ in _stored(case.model):
        if name in arrays:
            with contextlib.suppress(ValueError):
                arrays[name].append(read_tensor(tensor, case.folder))
    return arrays


def _restate(model: ModelProto, name: str, tensor: TensorProto) -> None:
    """Keeps the declaration of a stored tensor true after an edit. Some exporters declare every weight."""
    for value in (value for graph in graphs_in(model.graph) for value in graph.value_info if value.name == name):
        value.type.CopyFrom(helper.make_tensor_type_proto(tensor.data_type, tensor.dims))


def edit_data(case: Case, names: Set[str], edit: Callable[[str, Array], Array]) -> Case | None:
    """Returns the case with `edit` applied to the named tensors, or None if one of them is malformed."""
    model = case.draft()
    for name, tensor, _ in _stored(model):
        if name in names:
            try:
                array = read_tensor(tensor, case.folder)
            except ValueError:
                return None
            tensor.CopyFrom(numpy_helper.from_array(edit(name, array), tensor.name))
            _restate(model, name, tensor)

    def edited(name: str, feed: Feed) -> Feed:
        if name not in names or (value := feed.load()) is None:
            return feed
        return Feed.of(
            [edit(name, item).copy() for item in value] if isinstance(value, list) else edit(name, value).copy()
        )

    runs = [{name: edited(name, feed) for name, feed in run.items()} for run in case.runs]
    return replace(case, model=model, runs=runs, file=None)
