"""Everything that a user can set, each declared once for the command line, `pyproject.toml` and the Python API."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, get_args, get_origin

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.runtime.providers import INSTALLABLE
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS
from bisect_ort.settings import kinds
from bisect_ort.settings.setting import Heading, Setting
from bisect_ort.settings.targets import MOST_TARGETS, OWN_SETTINGS, Targets
from bisect_ort.units import MAX_RANK, parse_duration, parse_size

PathLike = str | os.PathLike[str]
InputSource = PathLike | Mapping[str, Any]
MAX_REPEATS, MOST_THREADS = 10_000, 32

EVERYDAY, APPLICATION, GENERATED, JUDGING, LIMITS = Heading
_RUN_A_REPRO = ("replay", "releases")
_RUN_ANY_MODEL = (*_RUN_A_REPRO, "doctor", "survey")


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of one run. To add one, add a field: everything else about it is made from its `Setting`."""

    ep: Annotated[str | None, Setting(
        kinds.TEXT, EVERYDAY, "--ep NAME",
        f"{', '.join(INSTALLABLE)} or a full provider name, or a chain such as tensorrt,cuda. "
        "Default: dml if the runtime has it, webgpu in a browser, else cpu, which a browser calls wasm.",
        also_for=(*_RUN_ANY_MODEL, "scan", "kit"),
    )] = None
    inputs: Annotated[Sequence[InputSource], Setting(
        kinds.INPUTS, EVERYDAY, "--inputs PATH",
        ".npz, NAME=file.npy, .pb, .json, or a folder of test data or .npy files. "
        "Repeat it for several runs of one session. Default: generated.",
        also_for=("scan", "kit", "open"),
    )] = ()
    runtime: Annotated[PathLike | None, Setting(
        kinds.PROGRAM, EVERYDAY, "--runtime PATH",
        "The ONNX Runtime that your application has (1.17 or later): a Python interpreter or environment, "
        "onnxruntime.dll or libonnxruntime.so or a folder that holds it, or onnxruntime-web's folder or a bundle. "
        "--python is another name for this.",
        other_name="python", also_for=(*_RUN_ANY_MODEL, "scan", "kit"),
    )] = None
    targets: Annotated[Targets, Setting(
        kinds.TARGETS, EVERYDAY, "--target EP[@RUNTIME]",
        "A provider and its runtime, or the name of a table in the settings. Repeat it to examine the model on each. "
        "--fix then writes one model for all.",
        also_for=("scan",),
    )] = field(default_factory=dict)
    out: Annotated[PathLike | None, Setting(
        kinds.PATH, EVERYDAY, "--out DIR", "Where results go. Default: MODEL-repro, or bisect-ort-COMMAND.",
        is_flag_only=True,
        also_for=("scan", "survey", "open"),
    )] = None
    overwrite: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--overwrite", "Replace an earlier result.", is_flag_only=True,
        also_for=("scan", "survey", "kit", "open"),
    )] = False
    resume: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--resume", "Go on with an earlier run.", is_flag_only=True,
        also_for=("survey",),
    )] = False
    verbose: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--verbose", "Show every trial and decision. log.txt always has them.", short="-v",
    )] = False
    fix: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--fix", "Repair the whole model, and write it as fixed/model.onnx.",
        also_for=("scan",),
    )] = False
    fix_for_shapes: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--fix-for-shapes",
        "Like --fix, but if need be the fixed model takes only the shapes of these inputs.",
    )] = False
    no_cpu_fallback: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--no-cpu-fallback", "A node that the provider leaves to the CPU is a failure.",
        also_for=("scan",),
    )] = False
    original: Annotated[Any, Setting(
        kinds.MODEL, EVERYDAY, "--original GOOD.onnx",
        "The model that this one was converted from. Its answers become the reference.",
    )] = None
    all: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--all", "Find every distinct fault.", changes_verdicts=True,
    )] = False
    split: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--split", "Write the model as stages, with the failing nodes on the CPU.",
    )] = False
    anonymize: Annotated[bool, Setting(
        kinds.SWITCH, EVERYDAY, "--anonymize", "Keep your names, weights and inputs out of the repro.",
        changes_verdicts=True,
    )] = False

    browser: Annotated[PathLike | None, Setting(
        kinds.PROGRAM, APPLICATION, "--browser EXE",
        "For onnxruntime-web: Chrome, Edge or Chromium, or none to get an address that you open in any browser.",
        also_for=("replay", "doctor", "survey"),
    )] = None
    device_id: Annotated[int | None, Setting(
        kinds.WHOLE_NUMBER, APPLICATION, "--device-id N", "The device to use, as the provider numbers them.",
        between=(0, 1024), also_for=_RUN_ANY_MODEL,
    )] = None
    provider_options: Annotated[Mapping[str, str], Setting(
        kinds.PROVIDER_OPTIONS, APPLICATION, "--provider-option KEY=VALUE",
        "An option of the provider, or with cuda:KEY of a later one in a chain. Repeatable.",
        also_for=(*_RUN_ANY_MODEL, "kit"),
    )] = field(default_factory=dict)
    ep_library: Annotated[PathLike | None, Setting(
        kinds.FILE, APPLICATION, "--ep-library LIBRARY", "The library of a plugin provider, which is then used.",
        also_for=(*_RUN_ANY_MODEL, "kit"),
    )] = None
    session_config: Annotated[Mapping[str, str], Setting(
        kinds.SESSION_CONFIG, APPLICATION, "--session-config KEY=VALUE", "A session config entry. Repeatable.",
        also_for=(*_RUN_A_REPRO, "survey", "kit"),
    )] = field(default_factory=dict)
    optimization_level: Annotated[str, Setting(
        kinds.TEXT, APPLICATION, "--optimization-level LEVEL", "disable, basic, extended, layout or all (the default).",
        choices=tuple(OPTIMIZATION_LEVELS), also_for=(*_RUN_A_REPRO, "survey", "kit"),
    )] = "all"
    disabled_optimizers: Annotated[Sequence[str], Setting(
        kinds.NAMES, APPLICATION, "--disable-optimizer NAME", "An optimizer to turn off. Repeatable.",
        also_for=(*_RUN_A_REPRO, "survey", "kit"),
    )] = ()
    free_dimensions: Annotated[Mapping[str, int], Setting(
        kinds.SIZES, APPLICATION, "--free-dim NAME=SIZE", "A free-dimension override. Repeatable.",
        also_for=(*_RUN_A_REPRO, "kit"),
    )] = field(default_factory=dict)
    custom_ops: Annotated[Sequence[PathLike], Setting(
        kinds.PATHS, APPLICATION, "--custom-ops LIBRARY", "A custom-op library. Repeatable.",
        also_for=(*_RUN_A_REPRO, "scan", "kit", "open"),
    )] = ()
    threads: Annotated[int, Setting(
        kinds.WHOLE_NUMBER, APPLICATION, "--threads N",
        "Also run the inputs from N threads at once, in one session and in one for each.",
        between=(1, MOST_THREADS), also_for=(*_RUN_A_REPRO, "kit"),
    )] = 1
    test: Annotated[str | Sequence[str] | None, Setting(
        kinds.COMMAND, APPLICATION, "--test COMMAND",
        "Run this program on each candidate, with {model} and {data} filled in.",
        also_for=("replay",), changes_verdicts=True,
    )] = None

    shapes: Annotated[Mapping[str, Sequence[int]], Setting(
        kinds.SHAPES, GENERATED, "--shape NAME=1,3,224,224", "The shape of a generated input. Repeatable.",
        also_for=("scan", "kit", "open"),
    )] = field(default_factory=dict)
    dims: Annotated[Mapping[str, int], Setting(
        kinds.SIZES, GENERATED, "--dim NAME=SIZE", "The size of a dynamic dimension in generated inputs. Repeatable.",
        also_for=("scan", "kit", "open"),
    )] = field(default_factory=dict)
    seed: Annotated[int, Setting(
        kinds.WHOLE_NUMBER, GENERATED, "--seed N", "The seed of generated inputs and models. Default: 0.",
        between=(0, 2**32), also_for=("survey", "kit"),
    )] = 0
    runs: Annotated[int, Setting(
        kinds.WHOLE_NUMBER, GENERATED, "--runs N", "Run the inputs N times in one session.", between=(1, MAX_REPEATS),
        also_for=("kit",),
    )] = 1

    match: Annotated[str | None, Setting(
        kinds.TEXT, JUDGING, "--match REGEX", "What the error must say, in place of the automatic signature.",
        changes_verdicts=True,
    )] = None
    reference: Annotated[str, Setting(
        kinds.TEXT, JUDGING, "--reference NAME", "cpu (unoptimized; the default), onnx or none.",
        choices=("cpu", "onnx", "none"), changes_verdicts=True,
        also_for=("survey",),
    )] = "cpu"
    reference_python: Annotated[PathLike | None, Setting(
        kinds.PROGRAM, JUDGING, "--reference-python EXE", "Take the reference from this interpreter's ONNX Runtime.",
        also_for=("survey",),
    )] = None
    rtol: Annotated[float | None, Setting(
        kinds.NUMBER, JUDGING, "--rtol X", "Your relative tolerance. Breaking it is a failure, even by drift.",
        between=(0, 1e30), changes_verdicts=True,
        also_for=("kit",),
    )] = None
    atol: Annotated[float | None, Setting(
        kinds.NUMBER, JUDGING, "--atol X", "Your absolute tolerance.", between=(0, 1e30), changes_verdicts=True,
        also_for=("kit",),
    )] = None
    tries: Annotated[int | None, Setting(
        kinds.WHOLE_NUMBER, JUDGING, "--tries N", "Attempts for each trial of a flaky failure. Default: measured.",
        between=(1, MAX_REPEATS), also_for=(*_RUN_A_REPRO, "kit"), changes_verdicts=True,
    )] = None

    max_time: Annotated[float | str | None, Setting(
        kinds.DURATION, LIMITS, "--max-time TIME", "Stop with the best repro after this long, such as 10m.",
        between=(0.001, 1e9),
        also_for=("survey", "kit"),
    )] = None
    max_trials: Annotated[int | None, Setting(
        kinds.WHOLE_NUMBER, LIMITS, "--max-trials N", "Stop with the best repro after this many trials.",
        between=(1, math.inf),
    )] = None
    timeout: Annotated[float | str | None, Setting(
        kinds.DURATION, LIMITS, "--timeout SECONDS", "The time limit of one trial. Default: adapts to the original.",
        between=(0.001, 1e9), also_for=(*_RUN_A_REPRO, "survey", "kit"), changes_verdicts=True,
    )] = None
    memory_limit: Annotated[int | str | None, Setting(
        kinds.SIZE, LIMITS, "--memory-limit SIZE",
        "The memory limit of one trial, such as 2GB. Default: 80% of what is free.",
        between=(1, math.inf), also_for=(*_RUN_A_REPRO, "survey"), changes_verdicts=True,
    )] = None
    jobs: Annotated[int | None, Setting(
        kinds.WHOLE_NUMBER, LIMITS, "--jobs N",
        "How many sessions may run at once. It changes no result. Default: one for each core, up to 4.",
        between=(1, 256),
    )] = None
    known_faults: Annotated[Sequence[PathLike], Setting(
        kinds.PATHS, LIMITS, "--known-faults DIR",
        "A survey of your own, or a kit's answer. Its faults join those that the tool knows. Repeatable.",
        also_for=("scan",),
    )] = ()
    no_known_faults: Annotated[bool, Setting(
        kinds.SWITCH, LIMITS, "--no-known-faults", "Search from nothing, with no hints from known faults.",
    )] = False
    diagnose: Annotated[bool, Setting(
        kinds.SWITCH, LIMITS, "--diagnose/--no-diagnose", "Look for the cause and a workaround. Default: on.",
    )] = True
    # fmt: on

    # Set by `check --baseline`, not by users. It finds every fault as --all does, but keeps the usual folder layout.
    has_baseline: bool = False
    stored_faults: Sequence[Mapping[str, Any]] = ()  # this model's, each a `StoredFault` in plain values
    baseline_by_target: Targets = field(default_factory=dict)  # those two fields for each of `targets`
    # Set for one of several targets
    target_name: str | None = None
    of_all_targets: "Options | None" = None  # from which these were made
    is_fixed_elsewhere: bool = False  # another target has searched for the fix, and each fault here needs its repro

    def __post_init__(self) -> None:
        for name, setting in SETTINGS.items():
            setting.check(getattr(self, name))
        sizes = [*self.dims.values(), *self.free_dimensions.values(), *(s for x in self.shapes.values() for s in x)]
        if not all(0 <= size < 2**40 for size in sizes) or any(len(x) > MAX_RANK for x in self.shapes.values()):
            raise BadInputError(f"A dimension must be from 0 to 2^40, and a shape may have {MAX_RANK} of them.")
        if self.reference_python and self.reference != "cpu":
            raise BadInputError(f"--reference-python cannot go with --reference {self.reference}. Give one of them.")
        if self.resume and self.overwrite:
            raise BadInputError("--resume keeps the earlier run and --overwrite discards it. Give one of them.")
        if self.split and self.test:
            raise BadInputError("--split runs its stages from Python, so it cannot go with --test.")
        if self.original is not None and (self.test or self.split or self.reference == "none"):
            other = "--test" if self.test else "--split" if self.split else "--reference none"
            raise BadInputError(f"--original compares the results of two whole models, so it cannot go with {other}.")
        if self.no_cpu_fallback and self.test:
            raise BadInputError("--no-cpu-fallback reads where a session puts its nodes, which --test does not show.")
        if self.no_cpu_fallback and self.split:
            raise BadInputError("--split moves nodes to the CPU provider, so it cannot go with --no-cpu-fallback.")
        if self.threads > 1 and (self.test or self.split):
            other = "--test, whose program has its own threads" if self.test else "--split"
            raise BadInputError(f"--threads cannot go with {other}.")
        if self.wants_fix and not self.diagnose:
            raise BadInputError("--fix chooses rewrites by the diagnosis, so it cannot go with --no-diagnose.")
        try:
            re.compile(self.match or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise BadInputError(f"--match {self.match!r} is not a regular expression: {error}.") from error
        _ = self.timeout_seconds, self.max_seconds, self.memory_bytes  # each refuses a text that it cannot read
        if len(self.targets) > MOST_TARGETS:
            raise BadInputError(f"There are {len(self.targets)} targets, and the limit is {MOST_TARGETS}.")
        if self.targets and self.test:
            raise BadInputError("--test runs your own program with its own runtime, so it cannot go with --target.")
        self.on_each_target()  # each checks its own settings

    def for_target(self, name: str) -> "Options":
        """Returns the settings on one of `targets`. Its own win over the common ones, and tables are merged by key."""
        try:
            own = _read(self.targets[name])
            for key in own:
                require_known(key, OWN_SETTINGS, "A target cannot have its own")
            own = {key: overridden(getattr(self, key), value) for key, value in own.items()}
            own |= self.baseline_by_target.get(name, {})
            return replace(self, **own, targets={}, target_name=name, of_all_targets=self)
        except BadInputError as error:
            raise BadInputError(f"Target {name}: {error}") from error

    def on_each_target(self) -> list["Options"]:
        return [self.for_target(name) for name in self.targets] or [self]

    @property
    def needs_the_users_browser(self) -> bool:
        return any(each.browser == "none" for each in self.on_each_target())

    @property
    def wants_fix(self) -> bool:
        return self.fix or self.fix_for_shapes

    @property
    def wants_every_fault(self) -> bool:
        """Whether each fault gets a repro, as with `--all` or a baseline."""
        return self.all or self.has_baseline or self.is_fixed_elsewhere

    @property
    def wants_every_place(self) -> bool:
        """Whether the rest of the model is searched after a fault. `--split` needs that too, but no further repros."""
        return self.wants_every_fault or self.split

    @property
    def has_default_reference(self) -> bool:
        return self.reference == "cpu" and not self.reference_python

    @property
    def timeout_seconds(self) -> float | None:
        return parse_duration(self.timeout) if isinstance(self.timeout, str) else self.timeout

    @property
    def max_seconds(self) -> float | None:
        return parse_duration(self.max_time) if isinstance(self.max_time, str) else self.max_time

    @property
    def memory_bytes(self) -> int | None:
        return parse_size(self.memory_limit) if isinstance(self.memory_limit, str) else self.memory_limit


SETTINGS: dict[str, Setting] = {
    each.name: get_args(each.type)[1] for each in fields(Options) if get_origin(each.type) is Annotated
}

_BY_OTHER_NAME = {setting.other_name: name for name, setting in SETTINGS.items() if setting.other_name}


def under_own_names(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that have a value, each under the name of its field, as `python` is under `runtime`."""
    values = {name: value for name, value in given.items() if value is not None}
    for other, own in _BY_OTHER_NAME.items():
        if other in values and values.setdefault(own, values[other]) != values.pop(other):
            raise BadInputError(f"{other} is another name for {own}, and they are given two values. Give one.")
    return values


def overridden(value: Any, by: Any) -> Any:
    """Returns a setting's value with a later one laid over it. Tables are merged by key, and None changes nothing."""
    if isinstance(value, Mapping) and isinstance(by, Mapping):
        return {**value, **by}
    return value if by is None else by


def refuse_ep_beside_targets(given: Mapping[str, Any]) -> None:
    """Raises if flags or keywords give both `ep` and `targets`, since one of them would be ignored."""
    if given.get("ep") and given.get("targets"):
        raise BadInputError("--target names the provider, so it cannot go with --ep. Give a --target for each.")


def _read(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in under_own_names(given).items():
        require_known(name, SETTINGS, "There is no setting")
        values[name] = SETTINGS[name].read(name, value)
    return values


def options_from(given: Mapping[str, Any]) -> Options:
    """Returns the `Options` for settings that a user wrote, checking names and types. None means the default."""
    return Options(**_read(given))
