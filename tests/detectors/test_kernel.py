import os
import subprocess
import sys
from pathlib import Path

_MODULE = """
import logging
from detectors.kernel import kernel
logging.basicConfig(level=logging.INFO)
print(kernel(lambda x: x + 1)(1))
"""


def test_a_kernel_compiles_once_with_a_message_though_its_folder_is_read_only(tmp_path):
    (tmp_path / "numerics.py").write_text(_MODULE)
    (tmp_path / "__pycache__").touch()  # No folder can be made here, even by root.
    environment = {name: it for name, it in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    command = [sys.executable, tmp_path / "numerics.py"]
    runs = [subprocess.run(command, env=environment, capture_output=True, text=True) for _ in "ab"]
    assert [(run.stdout, "Compiling" in run.stderr) for run in runs] == [
        ("2\n", True),
        ("2\n", False),
    ]
