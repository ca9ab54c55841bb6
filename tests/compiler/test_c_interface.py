import subprocess
from pathlib import Path

import numpy as np

import symgraph as sg
from symgraph.compiler.toolchain import INCLUDE, host_compiler


def test_a_c_program_drives_a_module_at_two_shapes(device, tmp_path):
    x, w = sg.tensor("x", (None, 2)), sg.shared(np.zeros(2, "float32"))
    folder, runtime = sg.compile([x], x @ w, updates={w: w + 1}, device=device).files
    source, program = Path(__file__).with_name("drive_module.c"), tmp_path / "drive"
    command = [*host_compiler(), f"-I{INCLUDE}", "-x", "c", source, "-x", "none", runtime]
    subprocess.run([*command, "-o", program], check=True)
    printed = subprocess.run([program, folder], check=True, capture_output=True, text=True).stdout
    assert printed.splitlines() == [
        "12 ",
        "15 41 67 ",
        "argument 0 has size 3 on axis 1, where 2 is expected",
        "12 3",
    ]
