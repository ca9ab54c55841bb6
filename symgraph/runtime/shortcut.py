"""Finds or builds the extension that takes calls with ready arguments past Python and cffi."""

import importlib.util
import sysconfig
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from symgraph.compiler import prebuilt
from symgraph.compiler.build import cached_library

_NAME = "symgraph.runtime._shortcut"


@cache
def extension() -> Any:
    """The build that was installed if it is current, else one in the cache, else None."""
    sources = prebuilt.shortcut_sources()
    checksum = prebuilt.checksum(sources)
    with suppress(ImportError):
        installed = importlib.import_module(_NAME)
        if checksum == installed.CHECKSUM:
            return installed
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").is_file():
        return None
    flags = ["-O2", f"-I{headers}", f"-I{np.get_include()}", f"-DSG_CHECKSUM={checksum}"]
    flags.append("-Wl,--unresolved-symbols=ignore-all")  # The interpreter has those of Python.
    versions = [sysconfig.get_config_var("SOABI"), np.__version__]
    try:
        return _load(cached_library("_shortcut.so", sources[0], flags, versions))
    except (RuntimeError, ImportError) as error:
        warnings.warn(f"each call will take some microseconds longer: {error}", stacklevel=1)
        return None


def _load(path: Path) -> Any:
    specification = importlib.util.spec_from_file_location(_NAME, path)
    assert specification
    return importlib.util.module_from_spec(specification)
