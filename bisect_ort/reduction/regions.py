"""Shrinks a converted region and the original's together, and replaces the values in both."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import ModelProto

from bisect_ort.errors import BadInputError
from bisect_ort.examine.conversion.fault import ConversionFault, Counterparts
from bisect_ort.facts.fault import Keep
from bisect_ort.graph.case import Answers, Array, Case
from bisect_ort.graph.data import data_tensors, edit_data, read_data
from bisect_ort.graph.operators import shape_operands
from bisect_ort.graph.types import is_float
from bisect_ort.graph.walk import keep_items, rename_values, unused_name, value_names
from bisect_ort.reduction.derivations import Derivation, derivations_between
from bisect_ort.reduction.passes.dimensions import shrink_dimensions
from bisect_ort.reduction.passes.values import MAX_PIECES
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import minimize
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

MOST_REAL_VALUES = 256  # in an anonymized repro
LARGEST_REPLACED = 1 << 22  # elements; a larger tensor gets its turn when it has been cropped
Filler = Callable[[Array, np.random.Generator], Array]


def shrink_region(harness: Harness, fault: ConversionFault, keep: Keep) -> ConversionFault:
    """Gives a conversion's fault small sizes and made-up values, as far as it stays half as far off."""
    trial = replace(fault.oracle.trial(), compare=True, create_only=False)
    least_distance = (harness.trials.observe(fault.located, trial).distance or 0) / 2

    def still_differ(sides: Counterparts) -> bool:
        nonlocal fault
        outputs = harness.reference.record(sides.original)
        for case in sides.with_answer(sides.converted, Answers(outputs, sides.original.digest)) if outputs else ():
            seen = harness.trials.observe(case, trial)
            if fault.oracle.verdict_on(case, seen) is Verdict.SAME and (seen.distance or 0) >= least_distance:
                keep(fault := replace(fault, best=case))
                return True
        return False

    if fault.counterparts:
        _Shrinker(fault.counterparts, still_differ).shrink()
    return fault


def refuse_to_publish_real_values(case: Case) -> None:
    """Raises if an anonymized repro would keep a layer's real weights. A few values that the fault needs may stay."""
    names = [tensor.name for tensor in data_tensors(case) if tensor.name not in case.synthetic]
    real = sum(np.count_nonzero(array) for arrays in read_data(case, names).values() for array in arrays)
    if real > MOST_REAL_VALUES:
        raise BadInputError(
            f"--anonymize cannot take your values out of the repro of {listed(case.operators[:5])}: with others, the "
            f"conversion's fault does not show. {real:,} would stay. Leave --anonymize out, and do not share the repro."
        )


class _Shrinker:
    """Keeps both sides in one case, so that a size that is cropped in one is cropped in the other."""

    def __init__(self, start: Counterparts, differ: Callable[[Counterparts], bool]) -> None:
        self._start, self._differ = start, differ
        taken = value_names(start.converted.model)
        self._own_names = {unused_name(name, taken): name for name in sorted(value_names(start.original.model))}
        self._problem = Problem(self._joined(), self._judge, lambda case: None)

    def shrink(self) -> None:
        self._replace_values()
        shrink_dimensions(self._problem)
        self._replace_values()
        for group in self._groups():
            self._blank(group)

    def _replace_values(self) -> None:
        """Replaces the real values. A tensor that was made from none of the original's stays: no other would agree."""
        for filler in (_of_usual_size, _of_largest_size):
            groups = self._groups()
            minimize(groups, partial(self._fill_all_but, groups, filler))

    def _judge(self, case: Case) -> Verdict:
        return Verdict.SAME if self._differ(self._apart(case)) else Verdict.PASS

    def _joined(self) -> Case:
        converted, original = self._start.converted, self._start.original
        names = {own: joint for joint, own in self._own_names.items()}
        model, graph = converted.draft(), original.draft().graph
        rename_values(graph, lambda name: names.get(name, name))
        del graph.value_info[:]
        graph.output[0].ClearField("type")
        graph.name = model.graph.name
        model.graph.MergeFrom(graph)
        feeds = {**converted.runs[0], **{names[name]: feed for name, feed in original.runs[0].items()}}
        return replace(converted, model=model, runs=[feeds])

    def _apart(self, joint: Case) -> Counterparts:
        converted, original = (self._side(joint, is_original=each) for each in (False, True))
        rename_values(original.graph, lambda name: self._own_names.get(name, name))
        original.ir_version = self._start.original.model.ir_version
        original.ClearField("opset_import")
        original.opset_import.extend(self._start.original.model.opset_import)
        feeds = {own: joint.runs[0][name] for name, own in self._own_names.items() if name in joint.runs[0]}
        original_side = replace(self._start.original, model=original, runs=[feeds])
        return replace(self._start, converted=joint.with_model(converted), original=original_side)

    def _side(self, joint: Case, *, is_original: bool) -> ModelProto:
        model = joint.draft()
        graph = model.graph

        def belongs(name: str) -> bool:
            return (name in self._own_names) == is_original

        keep_items(graph.node, lambda node: belongs(next(filter(None, node.output), "")))
        keep_items(graph.sparse_initializer, lambda tensor: belongs(tensor.values.name))
        for field in (graph.input, graph.output, graph.initializer, graph.value_info):
            keep_items(field, lambda item: belongs(item.name))
        return model

    def _groups(self) -> list[list[Derivation]]:
        """Returns, for each of the original's tensors that is still real, what the conversion has made of it."""
        case = self._problem.best
        sizes_and_axes = shape_operands(case.model)
        names = [
            tensor.name
            for tensor in data_tensors(case)
            if tensor.name not in case.synthetic and tensor.name not in sizes_and_axes
            if 0 < tensor.size <= LARGEST_REPLACED and not tensor.is_sparse
        ]
        arrays = {name: each[0] for name, each in read_data(case, names).items() if len(each) == 1}
        converted = {name: array for name, array in arrays.items() if name not in self._own_names}
        original = {name: array for name, array in arrays.items() if name in self._own_names}
        groups: dict[str, list[Derivation]] = {}
        for derivation in derivations_between(converted, original, self._own_names):
            groups.setdefault(derivation.original, []).append(derivation)
        return list(groups.values())

    def _fill_all_but(self, groups: Sequence[list[Derivation]], filler: Filler, kept: list[list[Derivation]]) -> bool:
        """Tries made-up values in all groups but those kept.

        The converted tensor leads, so that the original's new values are exactly those that it stands for.
        """
        case, new = self._problem.best, dict[str, Array]()
        for first, *others in (group for group in groups if group not in kept):
            if first.original in case.synthetic:
                continue
            real = self._arrays([first, *others])
            random = np.random.default_rng(zlib.crc32(first.converted.encode()))
            with np.errstate(all="ignore"):
                new[first.converted] = filler(real[first.converted], random).astype(real[first.converted].dtype)
                new[first.original] = first.as_original(new[first.converted]).astype(real[first.original].dtype)
            new |= {each.converted: each.as_converted(new[first.original], real[each.converted]) for each in others}
        return bool(new) and self._try(case, new, case.synthetic.union(new))

    def _blank(self, group: Sequence[Derivation]) -> None:
        """Zeroes the parts of a real tensor that the difference does not need."""
        case, real = self._problem.best, self._arrays(group)
        original = real[group[0].original]
        pieces = min(MAX_PIECES, original.size)

        def accept(kept: list[int]) -> bool:
            is_kept = np.isin(np.arange(original.size) * pieces // original.size, kept).reshape(original.shape)
            new = {group[0].original: np.where(is_kept, original, np.zeros_like(original))}
            for each in group:
                zeros = each.as_converted(np.zeros_like(original), real[each.converted])
                new[each.converted] = np.where(each.oriented(is_kept), real[each.converted], zeros)
            return self._try(case, new, case.synthetic)

        minimize(range(pieces), accept, allow_empty=False)

    def _arrays(self, group: Sequence[Derivation]) -> dict[str, Array]:
        names = [group[0].original, *(each.converted for each in group)]
        return {name: np.array(arrays[0]) for name, arrays in read_data(self._problem.best, names).items()}

    def _try(self, case: Case, new: Mapping[str, Array], synthetic: frozenset[str]) -> bool:
        edited = edit_data(case, new.keys(), lambda name, array: np.asarray(new[name]))
        return edited is not None and self._problem.consider_any(replace(edited, synthetic=synthetic))


def _of_usual_size(real: Array, random: np.random.Generator) -> Array:
    """Makes up values of the median size, since a narrow type or a calibrated quantizer suits no others."""
    return _like(real, random, lambda sizes: float(np.median(sizes)))


def _of_largest_size(real: Array, random: np.random.Generator) -> Array:
    return _like(real, random, lambda sizes: float(sizes.max()))


def _like(real: Array, random: np.random.Generator, size_of: Callable[[Array], float]) -> Array:
    """Returns quarters of the power of two nearest to a size of the real values. Integers stay within their range."""
    numbers = real.astype(np.float64)
    if not is_float(real.dtype) and real.dtype.itemsize != 1:  # indices, masks and counts
        return np.asarray(random.integers(0, min(max(numbers.max(), 0), 3), real.shape, endpoint=True))
    centre = 0 if is_float(real.dtype) else np.rint(np.median(numbers))
    sizes = np.abs(numbers - centre)[np.isfinite(numbers) & (numbers != centre)]
    unit = 2 ** np.rint(np.log2(size_of(sizes))) if sizes.size else 1
    quarters = random.integers(1, 4, real.shape, endpoint=True) * (
        random.choice([-1, 1], real.shape) if (numbers < centre).any() else 1
    )
    values = centre + unit * quarters / 4
    return np.asarray(values if is_float(real.dtype) else np.clip(np.rint(values), numbers.min(), numbers.max()))
