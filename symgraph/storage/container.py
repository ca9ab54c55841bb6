"""The safetensors file: named arrays, and metadata with the graph and a checksum of everything."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from symgraph.graph import dtypes
from symgraph.storage import limits, versions

METADATA = "__metadata__"
_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{name: f"{name[0].upper()}{8 * np.dtype(name).itemsize}" for name in dtypes.NAMES[1:]},
}
_NAMES = {code: name for name, code in _CODES.items()}

# The checksum comes first, at a fixed place. It is that of the whole file with zeros in that place.
_BLANK = "0" * 64
_CHECKSUM_AT = 8 + len(f'{{"{METADATA}":{{"sha256":"')
_CHECKSUM = slice(_CHECKSUM_AT, _CHECKSUM_AT + len(_BLANK))


def write(file: BinaryIO, graph: str, arrays: Mapping[str, Any]) -> None:
    """Arrays on a GPU come to the host one at a time."""
    metadata = {"sha256": _BLANK, "format": "symgraph", "version": str(versions.VERSION)}
    header: dict[str, Any] = {METADATA: {**metadata, "graph": graph}}
    names = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)  # So all are aligned.
    end = 0
    for name in names:
        dtype, shape = arrays[name].dtype, arrays[name].shape
        start, end = end, end + dtype.itemsize * math.prod(shape)
        header[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    limits.require(len(text), limits.HEADER_BYTES, "bytes in its header")

    front = len(text).to_bytes(8, "little") + text
    checksum = hashlib.sha256(front)
    file.write(front)
    for name in names:
        data = to_bytes(np.asarray(arrays[name]))
        checksum.update(data)
        file.write(data)
    file.seek(_CHECKSUM_AT)
    file.write(checksum.hexdigest().encode())


def read(file: BinaryIO) -> tuple[int, str, dict[str, np.ndarray]]:
    """The version, the graph and the arrays. No more is allocated than the file holds."""
    front, metadata, entries = _read_header(file)
    if metadata.get("format") != "symgraph":
        raise ValueError("it was not written by symgraph and has no graph; use load_weights")
    version = versions.readable_version(metadata["version"])
    arrays = _read_arrays(file, entries)
    _require_checksum(front, arrays)
    return version, metadata["graph"], arrays


def read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    """The arrays of any safetensors file. Only ours have a checksum."""
    front, metadata, entries = _read_header(file)
    arrays = _read_arrays(file, entries)
    if metadata.get("format") == "symgraph":
        _require_checksum(front, arrays)
    return arrays


def _read_header(file: BinaryIO) -> tuple[bytearray, dict[str, Any], dict[str, Any]]:
    """All bytes before the arrays, the metadata, and an entry for each array."""
    front = bytearray(file.read(9))
    if front[8:] != b"{":
        raise ValueError("it is not a safetensors file")
    length = int.from_bytes(front[:8], "little")
    limits.require(length, limits.HEADER_BYTES, "bytes in its header")
    if os.fstat(file.fileno()).st_size < 8 + length:
        raise ValueError("it is truncated")
    front += file.read(max(length - 1, 0))
    try:
        header = limits.parsed(bytes(front[8:]))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"its header is damaged: {error}") from None
    return front, header.pop(METADATA, None) or {}, header


def _read_arrays(file: BinaryIO, entries: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays, data_bytes = {}, os.fstat(file.fileno()).st_size - file.tell()
    for name, dtype, shape, size in _layout(entries, data_bytes):
        data = np.empty(size, np.uint8)
        if file.readinto(data) != size:  # type: ignore[attr-defined]
            raise ValueError("it is truncated")
        arrays[name] = from_bytes(data, dtype, shape)
    return arrays


def _require_checksum(front: bytearray, arrays: dict[str, np.ndarray]) -> None:
    stated, front[_CHECKSUM] = front[_CHECKSUM], _BLANK.encode()
    checksum = hashlib.sha256(front)
    for array in arrays.values():
        checksum.update(to_bytes(array))
    if checksum.hexdigest().encode() != stated:
        raise ValueError("it is damaged: its checksum does not match")


def _layout(header: dict[str, Any], data_bytes: int) -> list[tuple[str, np.dtype, list[int], int]]:
    """Each array's name, dtype, shape and bytes, in the order in which they fill the file."""
    limits.require(len(header), limits.OBJECTS, "objects")
    layout, end = [], 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in _NAMES:
            raise ValueError(f"{name!r} has the dtype {entry['dtype']!r:.20}, which graphs lack")
        dtype, shape = dtype_named(_NAMES[entry["dtype"]]), entry["shape"]
        if len(shape) > 64 or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"the shape of {name!r} is damaged")
        size = dtype.itemsize * math.prod(shape)
        if entry["data_offsets"] != [end, end + size]:
            raise ValueError(f"the place of {name!r} is damaged")
        layout.append((name, dtype, shape, size))
        end += size
    if end != data_bytes:
        raise ValueError("it is truncated" if end > data_bytes else "it has bytes after its end")
    return layout


def dtype_named(name: str) -> np.dtype:
    if name not in _CODES:
        raise ValueError(f"there is no dtype {name!r}")
    return dtypes.as_dtype(name)


def to_bytes(array: np.ndarray) -> memoryview:
    """In C order and little-endian, as all machines that symgraph runs on are."""
    flat = np.ascontiguousarray(array, dtypes.as_dtype(array.dtype)).reshape(-1).view(np.uint8)
    return (np.minimum(flat, 1) if array.dtype == dtypes.BOOL else flat).data


def from_bytes(data: np.ndarray, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    if dtype == dtypes.BOOL and data.max(initial=0) > 1:
        raise ValueError("it is damaged: a boolean is neither 0 nor 1")
    return data.view(dtype).reshape(shape)
