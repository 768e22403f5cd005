"""Makes the flags of a command from the declared settings, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import typer

from bisect_ort.errors import BadInputError
from bisect_ort.settings.options import SETTINGS, under_own_names
from bisect_ort.settings.setting import Setting

Command = Callable[..., int]
_TAKE_EVERY_SETTING = ("reduce", "check")


def with_flags(command: Command) -> Command:
    """Gives the command an option for each of its settings. Its parameter `flags` gets those that were given."""
    settings = {
        name: setting
        for name, setting in SETTINGS.items()
        if command.__name__ in (*_TAKE_EVERY_SETTING, *setting.also_for)
    }
    settings |= {
        each.other_name: replace(each, flag=f"--{each.other_name} {each.placeholder}", help="")
        for each in settings.values()
        if each.other_name
    }

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> int:
        given = {name: arguments.pop(name) for name in settings}
        flags = {name: _read(settings[name], value) for name, value in given.items() if value not in (None, [])}
        return command(**arguments, flags=under_own_names(flags))

    # typer reads a command's options from its signature.
    own = [each for name, each in inspect.signature(command).parameters.items() if name != "flags"]
    parameters = [*own, *(_parameter(name, setting) for name, setting in settings.items())]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return wrapper


def _parameter(name: str, setting: Setting) -> inspect.Parameter:
    """Declares the flag of a setting. Its default is None, so that without it the settings file stays in force."""
    option = typer.Option(
        setting.spelling,
        *filter(None, [setting.short]),
        metavar=setting.placeholder,
        help=setting.help,
        rich_help_panel=setting.heading.value,
        hidden=not setting.help,
        show_default=False,
        autocompletion=(lambda: list(setting.choices)) if setting.choices else None,
    )
    annotation = Annotated[setting.kind.flag_type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _read(setting: Setting, given: Any) -> Any:
    """Returns the value of a flag. Repeated KEY=VALUE pairs become a table."""
    read_value = setting.kind.pair_value
    if read_value is None:
        return given
    table: dict[str, Any] = {}
    for pair in given:
        # A name from a model may hold an equals sign, and so may the value of an option.
        key, equals, value = pair.partition("=") if read_value is str else pair.rpartition("=")
        try:
            if not key or not equals:
                raise ValueError
            value = read_value(value)
        except ValueError:
            raise BadInputError(f"{setting.spelling} takes {setting.placeholder}, not {pair!r}.") from None
        if table.setdefault(key, value) != value:
            raise BadInputError(f"{setting.spelling} gives {key!r} two values, {table[key]!r} and {value!r}. Give one.")
    return table
