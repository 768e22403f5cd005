"""The flags that stand for settings. Several commands share them, so each is declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from bisect_ort.errors import BadInputError
from bisect_ort.units import parse_shape


@dataclass(frozen=True)
class Flag:
    setting: str
    spelling: str
    metavar: str | None
    help: str
    type: Any = str
    read_value: Callable[[str], Any] | None = None  # of a KEY=VALUE pair

    def parameter(self) -> inspect.Parameter:
        option = typer.Option(self.spelling, metavar=self.metavar, help=self.help, show_default=False)
        annotation = Annotated[(list[str] if self.read_value else self.type) | None, option]  # type: ignore[valid-type]
        return inspect.Parameter(self.setting, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def read(self, given: Any) -> Any:
        if not self.read_value:
            return given
        table = {}
        for pair in given:
            # A name from a model may hold an equals sign, and so may the value of an option.
            key, equals, value = pair.partition("=") if self.read_value is str else pair.rpartition("=")
            try:
                if not key or not equals:
                    raise ValueError
                table[key] = self.read_value(value)
            except ValueError:
                raise BadInputError(f"{self.spelling} takes {self.metavar}, not {pair!r}.") from None
        return table


TARGET = (
    Flag(
        "ep",
        "--ep",
        "NAME",
        "dml, cpu, cuda, tensorrt, openvino, webgpu, coreml, qnn or a full provider name. "
        "Default: dml if the runtime has it, else cpu.",
    ),
    Flag("python", "--python", "EXE", "Use this interpreter's ONNX Runtime (1.17 or later)."),
    Flag("device_id", "--device-id", "N", "The GPU to use.", int),
    Flag(
        "provider_options", "--provider-option", "KEY=VALUE", "An option of the provider. Repeatable.", read_value=str
    ),
)
SESSION = (
    Flag("session_config", "--session-config", "KEY=VALUE", "A session config entry. Repeatable.", read_value=str),
    Flag(
        "optimization_level", "--optimization-level", "LEVEL", "disable, basic, extended, layout or all (the default)."
    ),
    Flag("disabled_optimizers", "--disable-optimizer", "NAME", "An optimizer to turn off. Repeatable.", list[str]),
    Flag("free_dimensions", "--free-dim", "NAME=SIZE", "A free-dimension override. Repeatable.", read_value=int),
    Flag("custom_ops", "--custom-ops", "LIBRARY", "A custom-op library. Repeatable.", list[str]),
)
TRIAL = (
    Flag("test", "--test", "COMMAND", "Run this program on each candidate, with {model} and {data} filled in."),
    Flag("tries", "--tries", "N", "Attempts for each trial of a flaky failure. Default: measured.", int),
    Flag("timeout", "--timeout", "SECONDS", "The time limit of one trial. Default: adapts to the original."),
    Flag(
        "memory_limit",
        "--memory-limit",
        "SIZE",
        "The memory limit of one trial, such as 2GB. Default: 80% of what is free.",
    ),
)
INPUTS = (
    Flag(
        "inputs",
        "--inputs",
        "PATH",
        ".npz, NAME=file.npy, .pb, .json or a test-data folder. "
        "Repeat it for several runs of one session. Default: generated.",
        list[str],
    ),
    Flag(
        "shapes", "--shape", "NAME=1,3,224,224", "The shape of a generated input. Repeatable.", read_value=parse_shape
    ),
    Flag(
        "dims", "--dim", "NAME=SIZE", "The size of a dynamic dimension in generated inputs. Repeatable.", read_value=int
    ),
    Flag("seed", "--seed", "N", "The seed of generated inputs. Default: 0.", int),
    Flag("runs", "--runs", "N", "Run the inputs N times in one session.", int),
)
JUDGING = (
    Flag("match", "--match", "REGEX", "What the error must say, in place of the automatic signature."),
    Flag("reference", "--reference", "NAME", "cpu (unoptimized; the default), onnx or none."),
    Flag("reference_python", "--reference-python", "EXE", "Take the reference from this interpreter's ONNX Runtime."),
    Flag("rtol", "--rtol", "X", "Your relative tolerance. Breaking it is a failure, even by drift.", float),
    Flag("atol", "--atol", "X", "Your absolute tolerance.", float),
)
WORK = (
    Flag("out", "--out", "DIR", "Where results go. Default: MODEL-repro, or bisect-ort-check."),
    Flag("overwrite", "--overwrite", None, "Replace an earlier result.", bool),
    Flag("resume", "--resume", None, "Go on with an interrupted run.", bool),
    Flag("max_time", "--max-time", "TIME", "Stop with the best repro after this long, such as 10m."),
    Flag("max_trials", "--max-trials", "N", "Stop with the best repro after this many trials.", int),
    Flag("all", "--all", None, "Find every distinct fault.", bool),
    Flag("split", "--split", None, "Write the model as stages, with the failing nodes on the CPU.", bool),
    Flag("anonymize", "--anonymize", None, "Keep your names, weights and inputs out of the repro.", bool),
    Flag("diagnose", "--diagnose/--no-diagnose", None, "Look for the cause and a workaround. Default: on.", bool),
)
EVERYTHING = (*TARGET, *INPUTS, *WORK, *SESSION, *JUDGING, *TRIAL)


def with_flags(*flags: Flag) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Shows typer the flags in place of the parameter `flags`, which then gets those that were given."""

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> int:
            given = {flag: arguments.pop(flag.setting) for flag in flags}
            return command(
                **arguments, flags={f.setting: f.read(v) for f, v in given.items() if v is not None and v != []}
            )

        own = [
            p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(command).parameters.values() if p.name != "flags"
        ]
        parameters = [*own[:1], *(flag.parameter() for flag in flags), *own[1:]]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
