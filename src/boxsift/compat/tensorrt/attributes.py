"""A plugin's attributes are the fields of its class, and each field's annotation carries its check."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, get_origin

from boxsift.compat.tensorrt.kernels.boxes import CORNER, TF_CENTER
from boxsift.ops import checks

Check = Callable[[str, Any], Any]

_FOR_THE_ONNX_PARSER = ("plugin_version", "plugin_namespace")  # exporters write these beside a plugin's own


def number(name: str, value: Any, **bounds: float) -> float:
    return checks.float32(checks.number(name, value, **bounds))


def each(check: Check, least: int = 1) -> Check:
    """The check of a list of at least so many values. A bare value is a list of one."""

    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        value = checks.frozen(value)
        values = value if isinstance(value, tuple) else (value,)
        if len(values) < least:
            raise ValueError(f"{name} must hold {least} or more values, got {list(values)}")
        return tuple(check(name, entry) for entry in values)

    return check_all


integer = partial(checks.integer, high=checks.MAX_INDEX)
count = partial(integer, low=1)
code_type = partial(integer, low=CORNER, high=TF_CENTER)
positives = each(checks.positive)

Flag = Annotated[bool, checks.flag]
Size = Annotated[int, integer]
Count = Annotated[int, count]
OptionalIndex = Annotated[int, partial(integer, low=-1)]
CodeType = Annotated[int, code_type]
Number = Annotated[float, number]
NotNegative = Annotated[float, partial(number, low=0)]
Positive = Annotated[float, checks.positive]
Sizes = Annotated[tuple[int, ...], each(integer)]
Counts = Annotated[tuple[int, ...], each(count)]
Positives = Annotated[tuple[float, ...], positives]
AnyPositives = Annotated[tuple[float, ...], each(checks.positive, least=0)]


def read(kind: Any, plugin_name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The checked value of each field of `kind`, in order."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in given:
        if name not in fields and name not in _FOR_THE_ONNX_PARSER:
            close = difflib.get_close_matches(name, fields, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(fields)}"
            raise TypeError(f"{plugin_name} has no attribute {name!r:.80}; {hint}")
    values = {name: given.get(name, field.default) for name, field in fields.items()}
    if missing := [name for name, value in values.items() if value is dataclasses.MISSING]:
        raise TypeError(f"{plugin_name} needs a value for {', '.join(missing)}")
    return {name: _checked(name, value, fields[name].type) for name, value in values.items()}


def _checked(name: str, value: Any, annotation: Any) -> Any:
    value, is_list = checks.frozen(value), get_origin(annotation.__origin__) is tuple
    if not is_list and isinstance(value, tuple) and len(value) == 1:  # as some exporters write a single number
        value = value[0]
    return annotation.__metadata__[0](name, value)
