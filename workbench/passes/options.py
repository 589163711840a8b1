"""A pass's options as text: `legacy-graph-export=false ops-to-preserve=a,b` for its dataclass fields."""

import dataclasses
import re
import typing
from typing import Any

from workbench.ir import WorkbenchError
from workbench.passes.base import WORKBENCH, Pass
from workbench.passes.registry import unknown_name

_OPTION = re.compile(r"""([^\s=]+)(?:=("[^"]*"|'[^']*'|\{[^}]*\}|\S*))?""")
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}


def option_fields(pass_class: type[Pass]) -> dict[str, dataclasses.Field[Any]]:
    if not dataclasses.is_dataclass(pass_class):
        return {}
    return {field.name.replace("_", "-"): field for field in dataclasses.fields(pass_class)}


def configure(pass_class: type[Pass], options: str) -> Pass:
    fields, values = option_fields(pass_class), {}
    for option, text in _OPTION.findall(options):
        if option not in fields:
            raise unknown_name(f"option of {pass_class.name} called", option, list(fields))
        kind = typing.get_type_hints(pass_class)[fields[option].name]
        try:
            values[fields[option].name] = _read(text[1:-1] if text.startswith(("'", '"', "{")) else text, kind)
        except (KeyError, ValueError):
            raise WorkbenchError(f"'{text}' is not a value for the option {option} of {pass_class.name}") from None
    return pass_class(**values)


def _read(text: str, kind: Any) -> object:
    if typing.get_origin(kind) is tuple:
        return tuple(_read(item, typing.get_args(kind)[0]) for item in text.split(",") if item)
    if kind is bool:
        return _BOOLEANS[text.lower()]
    return kind(text) if kind in (int, float) else text


def spell_option(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(spell_option, value))
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f'"{text}"' if " " in text else text


def spell_pass(pass_: Pass) -> str:
    """The pass as pipeline text, with the options that differ from their defaults."""
    values = {
        option: (getattr(pass_, field.name), field.default) for option, field in option_fields(type(pass_)).items()
    }
    changed = [f"{option}={spell_option(value)}" for option, (value, default) in values.items() if value != default]
    changed += pass_.verbatim_options.split()
    name = pass_.name if pass_.compiler == WORKBENCH else f"{pass_.compiler}.{pass_.name}"
    return name + (f"{{{' '.join(changed)}}}" if changed else "")
