"""Ops written in C, C++ or CUDA, as section files."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from symgraph.graph import Op

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

C_CODE = Path(__file__).resolve().parent.parent / "c_code"


class Additions(NamedTuple):
    """What an op that generates its code adds to the build of the module's main file."""

    sections: tuple[str, ...] = ()  # Texts that count as further section files, equal ones as one.
    include_dirs: tuple[Path, ...] = ()  # An edit to a header in these rebuilds the module.
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class COp(Op):
    """An op implemented by section files. The dataclass's fields become its params in C.

    Each of the settings below may also be a property that depends on the fields.
    """

    # For "cpu" and "cuda", one section file or several. Relative paths start at the folder of
    # the Python file that defines the op.
    files: ClassVar[Mapping[str, Paths]] = {}
    # The main function, such as "APPLY_SPECIFIC(scale)". None if there is a `code` section.
    main: ClassVar[str | None] = None
    # For each device, what to link: "blas", "cudnn", "cublasLt", or a name for the linker's -l.
    libraries: ClassVar[Mapping[str, Sequence[str]]] = {}
    # Whether a step only queues work on the stream, so that a CUDA graph can replay it.
    capturable: ClassVar[bool] = False
    # Whether nodes share no device memory of their own, so that one may run beside another.
    concurrent: ClassVar[bool] = False
    # False if a built-in op's sections for the CPU need `PARAMS` in no constant expression. All its
    # nodes then share one compiled form, whatever their fields are.
    _has_constant_params: ClassVar[bool] = True

    def only_launches(self, kernels: str) -> bool:
        """Whether a step on a GPU does nothing but launch kernels through `KERNEL`.

        It then works on arguments and results where they lie, and not on copies. `kernels` is the
        option of `compile`.
        """
        return False

    def _files_for(self, device: str, dtype: np.dtype) -> list[Path]:
        """Section files of a built-in op that come before the others, for results of `dtype`."""
        return []

    def _additions(self, device: str) -> Additions:
        return Additions()

    def section_files(self, device: str) -> list[Path]:
        """The op's files for a kind of device, as absolute paths."""
        named = self.files.get(device)
        if not named:
            raise NotImplementedError(
                f"{type(self).__name__} has no section file for {device!r}; add one to its "
                f"`files`, or compile for {' or '.join(map(repr, self.files)) or 'reference mode'}"
            )
        owner = next(cls for cls in type(self).__mro__ if "files" in vars(cls))
        try:
            folder = Path(inspect.getfile(owner)).parent
        except (TypeError, OSError):  # Defined at a prompt.
            folder = Path.cwd()
        paths = [named] if isinstance(named, (str, os.PathLike)) else named
        return [(folder / path).resolve() for path in paths]
