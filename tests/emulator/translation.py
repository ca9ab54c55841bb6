"""Rewrites the declarations in preprocessed CUDA that no macro of device.h can turn into C++."""

import re

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_KERNEL = re.compile(
    rf"""extern\s*"C"\s*__global__
    (?:\s|\#.*\n|void\b|__launch_bounds__\s*(?P<bounds>{_PARENTHESES}))+
    (?P<name>\w+)\s*(?P<parameters>{_PARENTHESES})(?=\s*\{{)""",
    re.X,
)
_DYNAMIC = re.compile(r"\bextern\s+__shared__\s(?P<type>[^;]*?)(?P<name>\w+)\s*\[\s*\]\s*;")
_STATIC = re.compile(r"(?:\bstatic\s+)?(?P<declaration>(?:alignas\S+\s+)?\b__shared__\s[^;]*);")
_ALIGNMENT = re.compile(rf"\b(?:__align__|alignas)\s*{_PARENTHESES}")


def as_host_code(source):
    source = _DYNAMIC.sub(_pointer_to_dynamic_memory, source)
    return _KERNEL.sub(_with_entry, _STATIC.sub(_poisoned_static_memory, source))


def _with_entry(kernel):
    name, parameters = kernel["name"], re.sub(r"#.*|\n", " ", kernel["parameters"])
    entry = f"::emulator::entry_for<{name}>{kernel['bounds'] or '()'}"
    exported = 'extern "C" __attribute__((visibility("default"))) const ::emulator::Entry'
    return f'extern "C" void {name}{parameters}; {exported} entry_{name} = {entry}; {kernel[0]}'


def _pointer_to_dynamic_memory(array):
    pointer = _ALIGNMENT.sub("", array["type"]) + "*"
    return f"{pointer} const {array['name']} = ({pointer})::emulator::dynamic_shared;"


def _poisoned_static_memory(found):
    declaration = bare = found["declaration"]
    for brackets in (r"\[[^\[\]]*\]", _PARENTHESES, r"<.*>"):
        bare = re.sub(brackets, " ", bare, flags=re.S)
    return f"{declaration.replace('__shared__', 'static')};" + "".join(
        f" const bool {name}_is_shared = ::emulator::share((void*)&{name}, sizeof {name});"
        for name in re.findall(r"(\w+)\s*(?:,|$)", bare)
    )
