"""Checking arguments against their parameters' annotations, so that a wrong type fails at the call."""

import inspect
import os
import reprlib
from annotationlib import ForwardRef
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np

from sdrindex.errors import ArgumentError

type AcceptedType = tuple[str, Any]  # a description for messages, and the classes to pass to isinstance

_ACCEPTED_TYPES: dict[Any, AcceptedType] = {
    str: ("a string", str),
    int: ("a whole number", (int, Integral)),
    float: ("a number", Real),
    bool: ("True or False", (int, np.bool_)),
    NoneType: ("None", NoneType),
    os.PathLike: ("a path", os.PathLike),
    np.ndarray: ("an array", np.ndarray),
    Mapping: ("a dict", Mapping),
    Iterable: ("a list", Iterable),
    Sequence: ("a list", Iterable),
    Any: ("anything", object),
}


def validate_methods[T](cls: type[T]) -> type[T]:
    """Wrap `__init__` and each public method of `cls` in `validate_arguments`."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, validate_arguments(member))
    return cls


def validate_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` to raise ArgumentError if an argument is not an instance of its annotation.

    Only the outer type is checked: a container's items and a Literal's value are checked where they are used.
    """

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        positional_names, types_by_name = _inspect_parameters(function)
        for name, value in (*zip(positional_names, args, strict=False), *kwargs.items()):
            if name in types_by_name and not any(_matches_type(value, classes) for _, classes in types_by_name[name]):
                *others, last = dict.fromkeys(description for description, _ in types_by_name[name])
                raise build_type_error(name, value, f"{', '.join(others)} or {last}" if others else last)
        return function(*args, **kwargs)

    return call_validated


def build_type_error(name: str, value: Any, expected: str) -> ArgumentError:
    """Build the error for a parameter `name` that got `value`. `expected` describes the types that it accepts."""
    is_builtin = isinstance(value, str | bytes | int | float | list | tuple | None)
    description = reprlib.repr(value) if is_builtin else f"a {type(value).__name__}"
    return ArgumentError(f"{name} cannot be {' '.join(description.split())}: give {expected}")


def _matches_type(value: Any, classes: Any) -> bool:
    """Test `isinstance(value, classes)`, except that a string does not count as an Iterable."""
    return isinstance(value, classes) and not (classes is Iterable and isinstance(value, str | bytes))


@cache
def _inspect_parameters(function: Callable[..., Any]) -> tuple[list[str], dict[str, list[AcceptedType]]]:
    """Return the names of the positional parameters of `function`, and the types that each annotated one accepts."""
    parameters = inspect.signature(function).parameters
    # get_type_hints would also evaluate the return annotation, whose class may not be imported.
    types_by_name = {
        name: list(_expand_annotation(parameter.annotation, function))
        for name, parameter in parameters.items()
        if parameter.annotation is not parameter.empty
    }
    return [name for name, value in parameters.items() if value.kind is value.POSITIONAL_OR_KEYWORD], types_by_name


def _expand_annotation(annotation: Any, owner: Callable[..., Any]) -> Iterator[AcceptedType]:
    """Yield each alternative of `annotation`, resolving aliases, and strings in the globals of the function `owner`."""
    if isinstance(annotation, str):
        annotation = ForwardRef(annotation, owner=owner).evaluate()
    origin = get_origin(annotation) or annotation
    if isinstance(origin, TypeAliasType):
        yield from _expand_annotation(origin.__value__, owner)
    elif origin is Union or origin is Literal:
        for member in get_args(annotation):
            yield from _expand_annotation(type(member) if origin is Literal else member, owner)
    else:
        yield _ACCEPTED_TYPES.get(origin) or (f"a {origin.__name__}", origin)
