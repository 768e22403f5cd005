"""Checks the names and types of settings that people wrote, in Python or in TOML."""

import os
import reprlib
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.options import Options
from bisect_ort.units import parse_shape


def options_from(settings: Mapping[str, Any]) -> Options:
    """None means the default."""
    return Options(**{name: checked_setting(name, value) for name, value in settings.items() if value is not None})


def checked_setting(name: str, value: Any) -> Any:
    require_known(name, _KINDS, "There is no setting")
    wanted, convert = _KINDS[name]
    try:
        return convert(value)
    except TypeError:
        raise BadInputError(f"The setting {name!r} must be {wanted}, not {reprlib.repr(value)}.") from None


def _only(*types: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
            raise TypeError
        return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value

    return convert


def _list_of(item: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: tuple(map(item, value if isinstance(value, list | tuple) else [value]))


def _table_of(item: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda table: {_only(str)(key): item(value) for key, value in _only(Mapping)(table).items()}


def _as_text(value: Any) -> str:
    """ORT takes every option as text."""
    return str(value).lower() if isinstance(value, bool) else str(_only(str, int, float)(value))


def _as_switch_text(value: Any) -> str:
    """In session config, "false" can mean on."""
    return _as_text(int(value) if isinstance(value, bool) else value)


def _as_shape(value: Any) -> tuple[int, ...]:
    return parse_shape(value) if isinstance(value, str) else tuple(map(_only(Integral), _only(list, tuple)(value)))


_KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    name: (wanted, convert)
    for names, wanted, convert in (
        ("ep optimization_level match reference", "text", _only(str)),
        ("python reference_python out", "a path", _only(str, os.PathLike)),
        ("device_id seed runs tries max_trials", "a whole number", _only(Integral)),
        ("rtol atol", "a number", _only(int, float)),
        ("timeout max_time", "seconds, or text such as '10m'", _only(int, float, str)),
        ("memory_limit", "bytes, or text such as '2GB'", _only(Integral, str)),
        ("overwrite resume anonymize diagnose all split", "true or false", _only(bool)),
        ("provider_options", "a table of text values", _table_of(_as_text)),
        ("session_config", "a table of text values", _table_of(_as_switch_text)),
        ("free_dimensions dims", "a table of whole numbers", _table_of(_only(Integral))),
        ("shapes", "a table of shapes", _table_of(_as_shape)),
        ("disabled_optimizers", "a list of names", _list_of(_only(str))),
        ("custom_ops", "a list of paths", _list_of(_only(str, os.PathLike))),
        ("inputs", "a list of paths, or of tables of arrays", _list_of(_only(str, os.PathLike, Mapping))),
        ("test", "a command", lambda value: value if isinstance(value, str) else _list_of(_only(str))(value)),
    )
    for name in names.split()
}
SETTING_NAMES = tuple(_KINDS)
