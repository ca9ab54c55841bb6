"""The element types, their promotion, and the casts allowed for values handed to a graph."""

from functools import cache
from typing import Any

import numpy as np

NAMES = (
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
)
_SUPPORTED = {np.dtype(name): np.dtype(name) for name in NAMES}

BOOL = np.dtype("bool")
INT32 = np.dtype("int32")
INT64 = np.dtype("int64")
UINT64 = np.dtype("uint64")
FLOAT16 = np.dtype("float16")
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")


def as_dtype(dtype: Any) -> np.dtype:
    """Return the supported dtype that `dtype` names, in this machine's byte order."""
    if isinstance(dtype, np.dtype) and (supported := _SUPPORTED.get(dtype)) is not None:
        return supported
    named = _ml_dtypes().bfloat16 if isinstance(dtype, str) and dtype == "bfloat16" else dtype
    named = np.dtype(named)
    supported = _SUPPORTED.get(named if named.isnative else named.newbyteorder())
    if supported is None and named.name != "bfloat16":
        raise TypeError(f"dtype {named} is not supported; use one of {', '.join(NAMES)}, bfloat16")
    return named if supported is None else supported


def _ml_dtypes() -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise ImportError("bfloat16 comes from ml_dtypes; run: pip install ml_dtypes") from None
    return ml_dtypes


def _is_bfloat(dtype: np.dtype) -> bool:
    return dtype.kind == "V"  # NumPy has no kind for it, and no other supported dtype has this.


def finfo(dtype: np.dtype) -> Any:
    return (_ml_dtypes() if _is_bfloat(dtype) else np).finfo(dtype)


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind in "fV"


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


def category(dtype: np.dtype) -> int:
    """Rank booleans below integers below floats."""
    return 2 if is_float(dtype) else 1 if is_integer(dtype) else 0


@cache
def promote(*dtypes: np.dtype) -> np.dtype:
    """NumPy's rules. bfloat16 stands where float16 does, and the two meet in float32."""
    if not (bfloats := [dtype for dtype in dtypes if _is_bfloat(dtype)]):
        return np.result_type(*dtypes)
    common = np.result_type(FLOAT16, *(dtype for dtype in dtypes if not _is_bfloat(dtype)))
    return bfloats[0] if common == FLOAT16 and FLOAT16 not in dtypes else widened(common)


def widened(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic on `dtype` is carried out in: half precision is only storage."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def coerce(value: Any, dtype: np.dtype) -> np.ndarray:
    """Return `value` as an aligned, C-ordered array of `dtype`, copying only if it must.

    Floats may round to a narrower float. Any other cast must keep every value.
    """
    array = np.asarray(value)
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    is_literal = isinstance(value, (int, list, tuple, range))
    if array.dtype == object and all(isinstance(item, int) for item in array.flat):
        return np.array(value, dtype)  # Python integers beyond 64 bits: raises unless a float.
    source = as_dtype(array.dtype)
    if is_float(source) and not is_float(dtype) and not (is_literal and array.size == 0):
        raise TypeError(f"{source} values cannot be used as {dtype}; round and cast them first")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if not is_integer(source) or array.size == 0:
            return result
        if not is_float(dtype):
            _require_fit(int(array.min()), int(array.max()), dtype)
        elif not is_literal and not np.array_equal(result.astype(source), array):
            raise TypeError(f"these {source} values have no exact {dtype} form; cast them first")
    return result


def limits(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest value of `dtype`."""
    if is_float(dtype):
        return -np.inf, np.inf
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return False, True


def _require_fit(least: int, greatest: int, dtype: np.dtype) -> None:
    low, high = limits(dtype)
    if least < low or greatest > high:
        raise OverflowError(f"{least if least < low else greatest} does not fit in {dtype}")
