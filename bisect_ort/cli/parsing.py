"""Changes habits of typer: it keeps the last of a repeated option, checks absent ones, and shows Python's types."""

from typing import Any

from typer.core import TyperCommand, TyperOption

_ADVICE = {
    "--ep": "For one session with several providers, give a chain such as --ep tensorrt,cuda. "
    "To test each on its own, give a --target for each.",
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
        return super().parse_args(ctx, args)

    def _values_of_single_options(self, ctx: Any, args: list[str]) -> list[tuple[TyperOption, list[object]]]:
        """Parses the line as if every option were repeatable."""
        options = [each for each in self.params if isinstance(each, TyperOption) and not each.multiple]
        for option in options:
            option.multiple = True
        try:
            given = self.make_parser(ctx).parse_args(list(args))[0]
        finally:
            for option in options:
                option.multiple = False
        return [(option, given.get(option.name or "", [])) for option in options]


def _complaint(option: TyperOption, values: list[object]) -> str:
    name = option.opts[0]
    if option.secondary_opts:
        return f"{name} cannot go with {option.secondary_opts[0]}. Give one of them."
    return f"{name} takes one value, and is given {' and '.join(map(repr, values))}. {_ADVICE.get(name, 'Give one.')}"
