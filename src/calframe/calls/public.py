"""What every public call does first: check its keywords, make a table of any arrays, and remember how it was called."""

import inspect
import re
from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Any, cast, get_args

import polars as pl

from calframe.io.sequences import arrays_to_table, named_columns
from calframe.messages.errors import CalframeError, Function, hide_own_frames
from calframe.messages.suggestions import PythonCall, current_call, find_nearest_option, spell_as_python, use_call
from calframe.prepare.inputs import Frame, Table
from calframe.prepare.spec import describe_options

_KEYS = {
    "by": "group",
    "across": "model",
    "over": "time",
    "on": "slice",
    "id": "id",
    "cluster": "cluster",
    "runs": "run",
    "average": "category",
}
"""The options that take keys, and what the column is called if its array has no name."""
_VALUES = ("score", "scores", "correct", "label", "predicted", "target", "probs", "logits", "weight", "count")
_COLUMNS = (*_VALUES, *_KEYS)
_SCORE_ARRAYS = {"score": "score=p", "probs": "probs=p", "scores": 'scores={"a": p, "b": q}'}


def data_call(function: Function) -> Function:
    """Like `public_call`, for a call whose data may be left out if its column options hold arrays."""
    return public_call(function, takes_arrays=True)


def public_call(function: Function, *, takes_arrays: bool = False) -> Function:
    """Check a call's keywords, and record it for suggestions.

    Its signature and its docstring also gain each of the options that `**options` stands for.
    """
    signature, is_method = inspect.signature(function), "." in function.__qualname__
    name = f"recalibrator.{function.__name__}" if is_method else f"cf.{function.__name__}"
    own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    positional = [parameter.name for parameter in own if parameter.kind != parameter.KEYWORD_ONLY]
    users_positional = positional[1:] if is_method else positional
    unpacked = get_args(function.__annotations__.get("options"))
    declared = unpacked[0].__annotations__ if unpacked else {}
    keywords = [*(parameter.name for parameter in own if parameter.kind == parameter.KEYWORD_ONLY), *declared]

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        _check_keywords(name, options, users_positional, keywords)
        arrays: dict[str, str | list[str]] = {}
        if takes_arrays:
            arguments, arrays = _with_arrays_as_data(name, positional, keywords, arguments, options)
        options |= arrays
        values = dict(zip(positional, arguments, strict=False)) | options
        # With arrays, the user passed no data.
        passed = users_positional[1:] if arrays else users_positional
        written = [spell_as_python(argument, values.get(argument)) for argument in passed]
        given = {keyword: value for keyword, value in options.items() if keyword in keywords and value is not None}
        own_call = PythonCall(name=name, positional=written, given=given, accepted=keywords, arrays=arrays)
        # If a command or another public call is under way, that is the one that the user made.
        with use_call(current_call() or own_call):
            return function(*arguments, **options)

    parameters = [
        *own,
        *(inspect.Parameter(option, inspect.Parameter.KEYWORD_ONLY, default=None) for option in declared),
    ]
    if takes_arrays and len(positional) == 1:
        parameters[0] = parameters[0].replace(default=None)
    # Written out, the annotations' unions would fill a screen.
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    returned = Table if signature.return_annotation is Frame else signature.return_annotation
    call.__signature__ = signature.replace(parameters=parameters, return_annotation=returned)  # type: ignore[attr-defined]
    call.__doc__ = _with_options(inspect.getdoc(function) or "", list(declared))
    return cast(Function, hide_own_frames(call))


def _check_keywords(name: str, options: Mapping[str, Any], positional: Sequence[str], keywords: Sequence[str]) -> None:
    for keyword in options:
        if keyword not in (*positional, *keywords):
            meant = (
                positional[0] if keyword in ("data", "df") else find_nearest_option(keyword, [*positional, *keywords])
            )
            hint = f"Did you mean {meant!r}?" if meant else f"help({name}) lists those that it takes."
            raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}. {hint}")


def _with_arrays_as_data(
    name: str, positional: Sequence[str], keywords: Sequence[str], arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, str | list[str]]]:
    """The arguments with the data first, and the columns that stand in for each option that held arrays."""
    scores = next(array for option, array in _SCORE_ARRAYS.items() if option in keywords)
    example = f"{name}({scores}{', label=y' if 'label' in keywords else ''})"
    if len(arguments) > len(positional):
        raise TypeError(f"{name}() takes its data first, and all else by keyword. For arrays, write {example}.")
    by_keyword = [keyword for keyword in positional if options.get(keyword) is not None]
    has_data = positional[0] in by_keyword or len(arguments) + len(by_keyword) == len(positional)
    if has_data and (not arguments or arguments[0] is not None):
        if option := next((keyword for keyword in _COLUMNS if _is_array_of_values(options.get(keyword))), None):
            raise CalframeError(
                f"With data given, {option}= names one of its columns, and this is an array. "
                f"Add it to the data, or leave the data out and give every column as an array, as in {example}."
            )
        return arguments, {}
    arrays: dict[str, Any] = {}
    names: dict[str, str | list[str]] = {}
    for option in (keyword for keyword in _COLUMNS if not isinstance(options.get(keyword), str | pl.Expr | None)):
        own = _named_arrays(option, options[option])
        if taken := [column for column in own if column in arrays]:
            raise CalframeError(f"Two arrays are called {taken[0]!r}. Give {option}= as a mapping, with another name.")
        arrays |= own
        names[option] = list(own) if len(own) > 1 else next(iter(own))
    if not arrays:
        raise TypeError(f"{name}() needs {' and '.join(positional)}, or arrays in place of the data, as in {example}.")
    options.pop(positional[0], None)
    others = arguments[1:] if has_data else arguments
    return (arrays_to_table(arrays), *others), names


def _named_arrays(option: str, value: Any) -> dict[str, Any]:
    """The columns that one option's array gives, by name. A mapping, a frame or a list of key arrays gives several."""
    if isinstance(value, Mapping) and value:
        return {str(name): values for name, values in value.items()}
    if columns := named_columns(value):
        # One-hot labels have the same names as the classes' probabilities.
        is_one_hot = option == "label" and len(columns) > 1
        return {f"label_{name}": values for name, values in columns.items()} if is_one_hot else columns
    if option not in _KEYS:
        return {option: value}
    if isinstance(value, list | tuple) and value and hasattr(value[0], "__len__") and not isinstance(value[0], str):
        return {_key_name(key) or f"{_KEYS[option]}_{at}": key for at, key in enumerate(value, 1)}
    return {_key_name(value) or _KEYS[option]: value}


def _key_name(values: Any) -> str | None:
    """A Series' own name, unless another option's array may need that name."""
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name not in _COLUMNS else None


def _is_array_of_values(value: Any) -> bool:
    """Whether it is an array of values, as opposed to one of column names."""
    if isinstance(value, str | pl.Expr | Mapping) or not hasattr(value, "__len__") or not len(value):
        return False
    first = next(iter(value))
    return isinstance(first, int | float) or (hasattr(first, "dtype") and not isinstance(first, str))


def _with_options(docstring: str, options: Sequence[str]) -> str:
    """A docstring with an "Other Parameters" section, for the options that it does not explain itself."""
    missing = [name for name in options if not re.search(rf"^{name}$", docstring, re.M)]
    if not (entries := describe_options(missing)):
        return docstring
    section = f"Other Parameters\n----------------\n{entries}\n\n"
    return re.sub(r"^(?=(Returns|Raises|Examples)\n-)", lambda _: section, docstring, count=1, flags=re.M)
