"""python -m tests.emulator (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"""

import runpy
import sys
from pathlib import Path

from . import install

if len(sys.argv) < 2:
    sys.exit(f"usage: {__doc__}")
install()
option = sys.argv.pop(1) if sys.argv[1] in ("-m", "-c") else None
del sys.argv[0]
if option == "-m":
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
elif option == "-c":
    exec(sys.argv[0], {"__name__": "__main__"})
else:
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
