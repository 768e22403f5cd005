"""Changes habits of typer: it keeps the last of a repeated option, checks absent ones, and shows Python's types."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from typer.core import TyperCommand, TyperOption

_ADVICE = {
    "--ep": "For one session with several providers, give a chain such as --ep tensorrt,cuda. "
    "To test each on its own, give a --target for each.",
}
_READERS: dict[object, Callable[[Any], Any]] = {
    bool: bool,
    bool | None: bool,
    str | None: str,
    list[str] | None: list,
    Path: Path,
}


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Leaves out `<bool>`, which reads as if a switch took a value, and types such as `<list[Path]>`."""
        for parameter in self.get_params(ctx):
            if not isinstance(parameter, TyperOption) or parameter.is_flag:
                vars(parameter)["display_type_rich"] = lambda ctx: None
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses an option that takes one value and is given two."""
        if not ctx.resilient_parsing:  # as when a shell asks for completions
            for option, values in self._values_of_single_options(ctx, args):
                if len(distinct := list(dict.fromkeys(values))) > 1:
                    ctx.fail(_complaint(option, distinct))
                if not values and option.default is None:  # typer would build a validator, at a millisecond each
                    vars(option)["process_value"] = lambda ctx, value: None
            self._read_texts_directly()
        return super().parse_args(ctx, args)

    def _read_texts_directly(self) -> None:
        """Spares switches, texts and paths typer's validator, which has nothing to check there and is slow to load."""
        declared = inspect.signature(self.callback).parameters if self.callback else {}
        for parameter in (each for each in self.params if each.name in declared):
            if read := _READERS.get(get_args(declared[parameter.name or ""].annotation)[0]):
                vars(parameter)["process_value"] = partial(_read_directly, parameter, read, parameter.process_value)

    def _values_of_single_options(self, ctx: Any, args: list[str]) -> list[tuple[TyperOption, list[object]]]:
        """Parses the line as if every option were repeatable."""
        options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption) and not each.multiple]
        for option in options:
            option.multiple = True
        try:
            given = self.make_parser(ctx).parse_args(list(args))[0]
        finally:
            for option in options:
                option.multiple = False
        return [(option, given.get(option.name or "", [])) for option in options]


def _read_directly(
    parameter: Any, read: Callable[[Any], Any], as_usual: Callable[..., Any], ctx: Any, value: Any
) -> Any:
    if value in (None, (), []):
        return as_usual(ctx, value) if parameter.required else None
    return parameter.callback(ctx, parameter, read(value)) if parameter.callback else read(value)


def _complaint(option: TyperOption, values: list[object]) -> str:
    name = option.opts[0]
    if option.secondary_opts:
        return f"{name} cannot go with {option.secondary_opts[0]}. Give one of them."
    return f"{name} takes one value, and is given {' and '.join(map(repr, values))}. {_ADVICE.get(name, 'Give one.')}"
