"""Prepares the sections of all nodes for one module: their macros, params and kernels."""

import enum
import itertools
import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from symgraph.compiler.c_text import RESUME, c_number, c_string, c_type
from symgraph.compiler.sections import (
    SECTIONS,
    Fragment,
    SectionFile,
    parse_sections,
    read_text,
    sections_in,
    split_off_includes,
    with_absolute_includes,
    with_local_headers,
    without_comments,
)
from symgraph.graph import Node, dtypes
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE, COp

Macros = dict[str, str]

_KERNEL = re.compile(
    r"""(?P<template>template\s*<[^;{]*>\s*)? (?P<head>(?:extern\s*"C"\s*|static\s+)? __global__)
    (?:\s*(?:void\b|__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)))+
    \s*(?P<name>\w+)\s*\((?P<parameters>(?:[^()]|\([^()]*\))*)\)\s*\{""",
    re.X,
)
HOOKS = ("init_code_struct", "cleanup_code_struct", "init_code_plan", "cleanup_code_plan", "step")
_PER_NODE_DEFINITIONS = ("support_code_apply", "support_code_struct", "init_code_apply")
_PER_NODE_NAME = re.compile(r"\bAPPLY_SPECIFIC\b")
_PER_COPY = re.compile(r"\b(?:APPLY_SPECIFIC|static|thread_local|__thread|__COUNTER__)\b")


@record
class SplicedNode:
    """The text of each per-node section within its macros, and the bodies of its `HOOKS`."""

    number: int
    sections: dict[str, str]
    hooks: dict[str, str]
    has_kernels: bool


@record
class KernelSet:
    namespace: str
    includes: list[str]
    text: str
    launchers: Macros


def _located(fragments: Iterable[Fragment]) -> str:
    """The text under `#line`, so that the compiler's errors point into the section file."""
    return "".join(
        f"#line {fragment.line} {c_string(str(fragment.path))}\n"
        f"{with_absolute_includes(fragment.text, [fragment.path.parent])}\n{RESUME}\n"
        for fragment in fragments
    )


def _within(macros: Macros, text: str) -> str:
    if not text:
        return ""
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return defines + text + "".join(f"#undef {name.partition('(')[0]}\n" for name in macros)


def _mentioned(macros: Macros, text: str) -> Macros:
    words = set(re.findall(r"\w+", text))
    return {name: value for name, value in macros.items() if name.partition("(")[0] in words}


def signature(node: Node) -> Hashable:
    """Equal for nodes whose sections differ in `APPLY_SPECIFIC` at most."""
    return node.op.identity, _dtypes(node)


def _dtypes(node: Node) -> Hashable:
    return tuple(v.dtype for v in node.arrays), tuple(v.dtype for v in node.outputs)


class Splicer:
    """Gathers, node by node, what the templates print for one translation unit.

    Equal nodes share their code if nothing can tell, or if the caller knows that it `is_stateless`.
    """

    def __init__(self, device: str, is_stateless: bool = False) -> None:
        self.device = device
        self.nodes: list[SplicedNode] = []
        self.libraries: dict[str, None] = {}
        self.compile_flags: dict[tuple[str, ...], None] = {}  # Each op's stay together.
        self.link_flags: dict[tuple[str, ...], None] = {}
        self.params_types: dict[tuple[str, ...], str] = {}  # Members, and the struct's name.
        self.params: dict[tuple[str, str], str] = {}  # Type and values, and the object's name.
        self.kernel_sets: dict[Any, KernelSet] = {}
        self._is_stateless = is_stateless
        self._files: dict[Path | str, SectionFile] = {}  # By path, or by a generated text.
        self._can_tell_copies: dict[Path | str, bool] = {}
        self._shared: dict[Any, SplicedNode] = {}
        self._numbers = itertools.count()

    def once_per_file(self, section: str) -> str:
        return _located(fragment for file in self._files.values() for fragment in file[section])

    def params_of(self, op: COp) -> str:
        """The name of a constant with the op's fields."""
        values = ", ".join(_param(op, name, value)[1] for name, value in op.fields.items())
        key = self._params_type(op), values
        return self.params.setdefault(key, f"sg_params{len(self.params)}")

    def add(self, node: Node) -> SplicedNode:
        op = node.op
        assert isinstance(op, COp)
        key: Any = signature(node)
        if not self._has_constant_params(op):
            key = type(op), op.main, self._params_type(op), _dtypes(node)
        number = len(self.nodes) if self._is_stateless else next(self._numbers)
        if key in self._shared:
            return self._shared[key]
        added = op._additions(self.device)
        typed = op._files_for(self.device, node.outputs[0].dtype)
        sources: list[Path | str] = [*typed, *op.section_files(self.device), *added.sections]
        files = list(map(self._parsed, sources))
        self.libraries.update(dict.fromkeys(op.libraries.get(self.device, ())))
        self.compile_flags[*added.compile_flags, *(f"-I{d}" for d in added.include_dirs)] = None
        self.link_flags[added.link_flags] = None
        self.nodes.append(self._spliced(node, op, number, files))
        if self._is_stateless or not any(self._can_tell_copies[source] for source in sources):
            self._shared[key] = self.nodes[-1]
        return self.nodes[-1]

    def _parsed(self, source: Path | str) -> SectionFile:
        if source not in self._files:
            if isinstance(source, str):
                self._files[source] = sections_in(source, C_CODE / "generated")
                self._can_tell_copies[source] = True
            else:
                self._files[source] = parse_sections(source)
                self._can_tell_copies[source] = _can_tell_copies(source, self._files[source])
        return self._files[source]

    def _has_constant_params(self, op: COp) -> bool:
        return op._has_constant_params or not self._is_stateless

    def _params_type(self, op: COp) -> str:
        members = tuple(_param(op, name, value)[0] for name, value in op.fields.items())
        return self.params_types.setdefault(members, f"sg_Params{len(self.params_types)}")

    def _spliced(self, node: Node, op: COp, number: int, files: list[SectionFile]) -> SplicedNode:
        fragments = {name: [f for file in files for f in file[name]] for name in SECTIONS}
        macros = self._fixed_macros(node, op, number)
        has_kernels = self.device == "cuda" and bool(fragments["kernels"])
        if has_kernels:
            macros |= {"KERNEL(name)": "sg_kernel_##name"}
            macros |= self._kernel_set(fragments["kernels"], macros).launchers
        in_struct = macros | _operand_macros(node, number)
        sections = {
            name: _within(in_struct, _located(fragments[name]))
            for name in SECTIONS
            if name.endswith(("_struct", "_plan"))
        }
        for name in ("support_code_apply", "init_code_apply"):
            sections[name] = _within(macros, _located(fragments[name]))
        hooks = {hook: sections[hook] + "return 0;\n" for hook in HOOKS if sections.get(hook)}
        hooks["step"] = _step(node, op, fragments, in_struct)
        return SplicedNode(number, sections, hooks, has_kernels)

    def _fixed_macros(self, node: Node, op: COp, number: int) -> Macros:
        params_type = self._params_type(op)
        if self._has_constant_params(op):
            params = f"(&{self.params_of(op)})"
        else:
            params = f"(static_cast<const {params_type}*>(sg_current.params))"
        macros = {
            "APPLY_SPECIFIC(name)": f"name##_node{number}",
            "FAIL": "return 1",
            "PARAMS_TYPE": params_type,
            "PARAMS": params,
        }
        for role, variables in (("INPUT", node.arrays), ("OUTPUT", node.outputs)):
            for position, variable in enumerate(variables):
                macros[f"DTYPE_{role}_{position}"] = c_type(variable.dtype)
                macros[f"ITEMSIZE_{role}_{position}"] = str(variable.dtype.itemsize)
                macros[f"TYPENUM_{role}_{position}"] = str(variable.dtype.num)
        return macros

    def _kernel_set(self, fragments: Sequence[Fragment], macros: Macros) -> KernelSet:
        used = _mentioned(macros, "\n".join(without_comments(f.text) for f in fragments))
        key = *fragments, *used.items()
        if key not in self.kernel_sets:
            namespace = f"sg_kernels{len(self.kernel_sets)}"
            launchers: Macros = {}
            text = _located(_exported(fragment, namespace, launchers) for fragment in fragments)
            # Headers belong outside the namespace, where each set of kernels sees them.
            includes, body = split_off_includes(text)
            self.kernel_sets[key] = KernelSet(namespace, includes, _within(used, body), launchers)
        return self.kernel_sets[key]


def _can_tell_copies(path: Path, file: SectionFile) -> bool:
    """Whether a copy of the sections for each node might behave otherwise than a single one."""
    texts = (without_comments(read_text(found)) for found in with_local_headers([path]))
    # The built-in ops use `static` only for member functions and constants.
    telling = _PER_NODE_NAME if path.parent == C_CODE else _PER_COPY
    return any(file[name] for name in _PER_NODE_DEFINITIONS) or any(map(telling.search, texts))


def _exported(fragment: Fragment, namespace: str, launchers: Macros) -> Fragment:
    """The fragment with a unique C name for each kernel. Adds their typed launchers."""
    text = fragment.text
    for found in reversed(list(_KERNEL.finditer(without_comments(text)))):
        if found["template"]:
            continue
        symbol, parameters = f"{namespace}_{found['name']}", " ".join(found["parameters"].split())
        launchers[f"sg_kernel_{found['name']}"] = (
            f'(sg::Launcher<void({parameters})>{{"{symbol}"}})'
        )
        text = text[: found.start("name")] + symbol + text[found.end("name") :]
        head = 'extern "C" __global__' + "\n" * found["head"].count("\n")
        text = text[: found.start("head")] + head + text[found.end("head") :]
    return replace(fragment, text=text)


def _operand_macros(node: Node, number: int) -> Macros:
    names = [f"INPUT_{position}" for position in range(len(node.arrays))]
    names += [f"OUTPUT_{position}" for position in range(len(node.outputs))]
    return {
        **{name: f"(sg_current.arrays[{position}])" for position, name in enumerate(names)},
        "SIZES": "(sg_current.sizes)",
        "PLAN": f"(static_cast<sg_Plan{number}*>(sg_current.plan))",
    }


def _step(node: Node, op: COp, fragments: SectionFile, macros: Macros) -> str:
    """The body of the node's step: a call of its main function, or its `code`."""
    if bool(op.main) == bool(fragments["code"]):
        problem = "both a `main` function and" if op.main else "neither a `main` function nor"
        raise ValueError(f"{type(op).__name__} has {problem} a `code` section; it needs just one")
    code = _located(fragments["code"])
    if op.main:
        arguments = [name for name in macros if re.fullmatch(r"(IN|OUT)PUT_\d+", name)]
        code = f"if ({op.main}({', '.join(arguments + ['PARAMS'] * bool(op.fields))})) FAIL;\n"
    if not fragments["code_cleanup"]:
        return _within(macros, code + "return 0;\n")
    # The cleanup shares the code's scope and runs after a failure too.
    leaving = macros | {"FAIL": "do { sg_status = 1; goto sg_cleanup; } while (0)"}
    cleanup = _within(macros, _located(fragments["code_cleanup"]))
    return f"int sg_status = 0;\n{_within(leaving, code)}sg_cleanup:;\n{cleanup}return sg_status;\n"


def _param(op: COp, name: str, value: Any) -> tuple[str, str]:
    """The member that a field becomes, and its initializer."""
    if not isinstance(value, tuple):
        type_, text = _scalar_param(op, name, value)
        return f"{type_} {name}", text
    items = [_scalar_param(op, name, item) for item in value]
    types = {type_ for type_, _ in items} or {"int64_t"}
    type_ = "double" if types == {"double", "int64_t"} else types.pop()
    return f"{type_} {name}[{len(items) or 1}]", f"{{{', '.join(text for _, text in items)}}}"


def _scalar_param(op: COp, name: str, value: Any) -> tuple[str, str]:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, (bool, np.bool_)):
        return "bool", "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return "int64_t", c_number(value, dtypes.INT64)
    if isinstance(value, numbers.Real):
        text = c_number(value, dtypes.FLOAT64)  # The helpers for these two are no constants.
        return "double", text.replace("sg::infinity()", "1e999").replace(
            "sg::not_a_number()", '__builtin_nan("")'
        )
    if isinstance(value, (str, np.dtype)):
        return "const char*", c_string(str(value))
    raise TypeError(
        f"the field {name!r} of {type(op).__name__} is a {type(value).__name__}, which C cannot "
        "take; use a bool, int, float, str, an enum or a tuple of those"
    )
