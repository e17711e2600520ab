"""The base class of result rows that have more fields than they unpack to."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class ResultRow(tuple[Any, ...]):
    """A frozen dataclass that is also the tuple of its positional fields.

    As in `os.stat_result`, a keyword-only field is read by name, so adding one breaks no caller that unpacks the row.
    pandas and JSON get every field.
    """

    __match_args__: ClassVar[tuple[str, ...]]  # the positional fields, set by `dataclass`
    ndim = 0  # so that pandas reads a row as a dataclass, and not as a sequence

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def __new__(cls, *values: Any, **named_values: Any) -> Self:
        """Create the tuple of the positional fields. The dataclass's `__init__` then sets every attribute."""
        return super().__new__(cls, (*values, *(named_values[name] for name in cls.__match_args__[len(values) :])))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))
