"""Values as C text, and the templates that print it."""

import math
from functools import cache
from typing import Any

import numpy as np

from symgraph.graph import dtypes
from symgraph.ops.c_op import C_CODE

_TYPES = {
    "bool": "bool",
    "float16": "sg::float16",
    "bfloat16": "sg::bfloat16",
    "float32": "float",
    "float64": "double",
}
_ERRORS = (NotImplementedError, MemoryError, OverflowError, IndexError, TypeError, ValueError)
RESUME = "#line RESUME"  # Stands where generated text follows a user's.


@cache
def c_type(dtype: np.dtype) -> str:
    return _TYPES.get(dtype.name, f"{dtype.name}_t")


def c_number(value: Any, dtype: np.dtype) -> str:
    """A literal that gives exactly `value` when converted to `dtype`."""
    if not dtypes.is_float(dtype):
        suffix = "u" if int(value) >= 2**63 else ""
        return "(-9223372036854775807 - 1)" if int(value) == -(2**63) else f"{int(value)}{suffix}"
    if math.isnan(value):
        return "sg::not_a_number()"
    if math.isinf(value):
        return "sg::infinity()" if value > 0 else "-sg::infinity()"
    return repr(float(value)) if dtype == dtypes.FLOAT64 else f"{np.float32(value)!s}f"


def c_string(text: str) -> str:
    """A string literal that stays text whatever it holds."""
    data = text.encode(errors="surrogateescape")
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def c_error(error: type[Exception]) -> str:
    """The `sg::ErrorKind` for a Python exception."""
    return "sg::" + next((e for e in _ERRORS if issubclass(error, e)), RuntimeError).__name__


@cache
def _environment() -> Any:
    import jinja2  # A function from the cache does without it.

    # C uses none of these delimiters, unlike jinja2's own.
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(C_CODE / "templates"),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        line_comment_prefix="%%",
        variable_start_string="${",
        variable_end_string="}",
        block_start_string="<%",
        block_end_string="%>",
        comment_start_string="<#",
        comment_end_string="#>",
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def with_line_numbers(text: str, name: str) -> str:
    """Make each `RESUME` a `#line` that points back into the generated file."""
    lines = enumerate(text.split("\n"), start=2)
    return "\n".join(f'#line {n} "{name}"' if line == RESUME else line for n, line in lines)
