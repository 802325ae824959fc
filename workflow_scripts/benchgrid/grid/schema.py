"""The field types that the config and the suites share, and their errors in plain words."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from benchgrid.core.cell import KEY_COLUMNS, MODE_ALIASES, MODES, Cell
from benchgrid.core.devices import DEVICE_ALIASES, DEVICES
from benchgrid.core.errors import UsageError, choose, suggest
from benchgrid.core.precisions import PRECISION_ALIASES, PRECISION_NAMES


def as_text(value: Any) -> Any:
    return str(value).strip() if isinstance(value, (str, int, float)) else value


def as_list(value: Any) -> list[Any]:
    """`a,b`, `a, b`, `[a,b]` and a YAML list all mean the same."""
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        return [item for each in value for item in as_list(each)]
    if isinstance(value, dict):
        return [value]
    text = str(value).strip()
    text = text[1:-1] if re.fullmatch(r"\[[^\[\]]*\]", text) else text
    return [word for part in text.split(",") if (word := part.strip().strip("'\""))]


def distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def without_value(typed: Any) -> str:
    """Of a slip such as NAME=value or NAME:value, where YAML wants `NAME: value`."""
    return re.sub(r"(?s)([=:]).+", r"\1...", str(typed))


def as_variables(value: Any) -> Any:
    if value is None:
        return {}
    # No message repeats a value, which may be a secret.
    if not isinstance(value, dict):
        raise ValueError("expected `NAME: value` pairs.")
    for name, setting in value.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name)) or isinstance(setting, (list, dict)):
            raise ValueError(f"'{without_value(name)}' is not a variable with a value. Write NAME: value.")
        if "\0" in str(setting):
            raise ValueError(f"{name} holds the character NUL, which no variable can. Delete it.")
    # Python's "True" counts as false in torch_xla.
    return {name: str(int(v) if isinstance(v, bool) else "" if v is None else v) for name, v in value.items()}


def defined(info: ValidationInfo, kind: str) -> list[str]:
    """The names of that kind that the config's `define` adds."""
    return (info.context or {}).get(kind, [])


def one_of(valid: Iterable[str], kind: str, aliases: dict[str, str] | None = None) -> BeforeValidator:
    return BeforeValidator(lambda word, info: choose(word, [*valid, *defined(info, kind)], kind, aliases))


Item = TypeVar("Item")
Listed = Annotated[list[Item], BeforeValidator(as_list), AfterValidator(distinct)]
Rules = Annotated[
    list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else as_list(value))
]
Text = Annotated[str, BeforeValidator(as_text)]
Variables = Annotated[dict[str, str], BeforeValidator(as_variables)]
Mode = Annotated[str, one_of(MODES, "mode", MODE_ALIASES)]
DeviceName = Annotated[str, one_of(DEVICES, "device", DEVICE_ALIASES)]
PrecisionName = Annotated[str, one_of(PRECISION_NAMES, "precision", PRECISION_ALIASES)]


class Strict(BaseModel):
    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        for key in data:
            if key not in cls.model_fields:
                raise UnknownKeyError(
                    key, f"unknown key '{without_value(key)}'. {suggest(key, cls.model_fields)}"
                )
        # A key with nothing after it keeps its default.
        return {
            key: value
            for key, value in data.items()
            if value is not None or cls.model_fields[key].is_required()
        }


class UnknownKeyError(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Selector(Strict):
    """Matches the cells that have one of the given values in every given field."""

    suite: Listed[str] = []
    model: Listed[str] = []
    mode: Listed[Mode] = []
    device: Listed[DeviceName] = []
    backend: Listed[str] = []
    precision: Listed[PrecisionName] = []
    variant: Listed[str] = []
    env: Listed[str] = []
    batch_size: Listed[int] = []

    def fields(self) -> dict[str, list[Any]]:
        return {name: values for name in KEY_COLUMNS if (values := getattr(self, name))}


class Rule(Selector):
    reason: Text

    @model_validator(mode="before")
    @classmethod
    def require_reason(cls, data: Any) -> Any:
        if isinstance(data, dict) and set(data) <= {*KEY_COLUMNS, "reason"} and not data.get("reason"):
            raise ValueError("a rule needs a reason. Add `reason: ...`.")
        return data


def name_matches(pattern: str, name: str) -> bool:
    """An entry's name also matches its models of each length, such as gpt@16."""
    pattern, name = pattern.casefold(), name.casefold()
    entry, _, length = name.rpartition("@")
    return pattern == name or (length.isdigit() and pattern == entry) or fnmatchcase(name, pattern)


def selects(fields: dict[str, list[Any]], cell: Cell, resolved_precision: str) -> bool:
    for column, patterns in fields.items():
        names = [str(getattr(cell, column))] + ([resolved_precision] if column == "precision" else [])
        names += [cell.plain_variant] if column == "variant" else []
        if not any(name_matches(str(pattern), name) for pattern in patterns for name in names):
            return False
    return True


Model = TypeVar("Model", bound=BaseModel)


def validate(
    model: type[Model],
    data: Any,
    origin: Callable[[str], str],
    within: str = "",
    names: dict[str, list[str]] | None = None,
) -> Model:
    """Raises one UsageError that names every mistake. `origin` says where a top-level key was given."""
    try:
        return model.model_validate(data, context=names)
    except ValidationError as invalid:
        lines = []
        for error in invalid.errors():
            cause, where = error.get("ctx", {}).get("error"), error["loc"]
            problem = (
                str(cause) if isinstance(cause, ValueError) else f"{error['msg']}, not {error['input']!r}."
            )
            if error["type"] == "missing":
                problem = "this key is missing. Add it."
            elif error["type"] in ("model_type", "dict_type"):
                problem = f"expected `key: value` pairs, not {without_value(repr(error['input']))}."
            if where and isinstance(where[-1], int) and not isinstance(error["input"], dict):
                where = where[:-1]
            path = within + "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in where)
            key = str(where[0]) if where else getattr(cause, "key", "")
            lines.append(": ".join(filter(None, [origin(key), path.lstrip("."), problem])))
        raise UsageError("\n".join(distinct(lines))) from None
