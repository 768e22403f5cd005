"""Makes the flags of a command from the declared settings, and lists them under headings."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bisect_ort.errors import BadInputError
from bisect_ort.settings.options import SETTINGS
from bisect_ort.settings.setting import Heading, Setting

Command = Callable[..., int]
_TAKE_EVERY_SETTING = ("reduce", "check")
OTHER = "Other options"


class HelpUnderHeadings(TyperCommand):
    """Groups the plain help text. Typer itself does that only through rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        order = ["Arguments", "Options", *(heading.value for heading in Heading), OTHER]
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in order}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections[_heading_of(parameter)].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _heading_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    return OTHER if "--help" in parameter.opts else parameter.rich_help_panel or "Options"


def with_flags(command: Command) -> Command:
    """Shows typer the command's settings in place of its parameter `flags`, which then gets those that were given."""
    settings = {
        name: setting
        for name, setting in SETTINGS.items()
        if command.__name__ in (*_TAKE_EVERY_SETTING, *setting.also_for)
    }

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> int:
        given = {name: arguments.pop(name) for name in settings}
        flags = {name: _read(settings[name], value) for name, value in given.items() if value not in (None, [])}
        return command(**arguments, flags=flags)

    own = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own if parameter.name != "flags"]
    parameters += [_parameter(name, setting) for name, setting in settings.items()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parameter(name: str, setting: Setting) -> inspect.Parameter:
    option = typer.Option(
        setting.spelling,
        metavar=setting.placeholder,
        help=setting.help,
        show_default=False,
        rich_help_panel=setting.heading.value,
    )
    annotation = Annotated[setting.kind.flag_type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _read(setting: Setting, given: Any) -> Any:
    """The value of a flag. Repeated KEY=VALUE pairs become a table."""
    read_value = setting.kind.pair_value
    if read_value is None:
        return given
    table = {}
    for pair in given:
        # A name from a model may hold an equals sign, and so may the value of an option.
        key, equals, value = pair.partition("=") if read_value is str else pair.rpartition("=")
        try:
            if not key or not equals:
                raise ValueError
            table[key] = read_value(value)
        except ValueError:
            raise BadInputError(f"{setting.spelling} takes {setting.placeholder}, not {pair!r}.") from None
    return table
