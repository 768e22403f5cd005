"""Makes the flags of a command from the declared settings, and lists them under headings."""

import functools
from collections.abc import Callable
from typing import Any

import click

from bisect_ort.errors import BadInputError
from bisect_ort.settings.options import SETTINGS
from bisect_ort.settings.setting import Heading, Setting

Command = Callable[..., int]
_TAKE_EVERY_SETTING = ("reduce", "check")
OTHER = "Other options"


class HeadedOption(click.Option):
    def __init__(self, *arguments: Any, heading: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.heading = heading


class HelpUnderHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        order = ["Options", *(heading.value for heading in Heading), OTHER]
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in order}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections[OTHER if "--help" in parameter.opts else getattr(parameter, "heading", "Options")].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def with_flags(command: Command) -> Command:
    """Gives the command an option for each of its settings. Its parameter `flags` gets those that were given."""
    settings = {
        name: setting
        for name, setting in SETTINGS.items()
        if command.__name__ in (*_TAKE_EVERY_SETTING, *setting.also_for)
    }

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> int:
        given = {name: arguments.pop(name) for name in settings}
        flags = {name: _read(settings[name], value) for name, value in given.items() if value not in (None, ())}
        return command(**arguments, flags=flags)

    for name, setting in reversed(settings.items()):
        _option(name, setting)(wrapper)
    return wrapper


def _option(name: str, setting: Setting) -> Callable[[Command], Command]:
    flag_type = setting.kind.flag_type
    how = (
        {"is_flag": True}
        if flag_type is bool
        else {"multiple": True}
        if flag_type == list[str]
        else {"type": flag_type}
    )
    return click.option(
        setting.spelling,
        name,
        cls=HeadedOption,
        heading=setting.heading.value,
        metavar=setting.placeholder,
        help=setting.help,
        default=None,
        **how,
    )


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
