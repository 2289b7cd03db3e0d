import subprocess
import sys


def test_help_loads_no_numerics():
    script = (
        "import sys; from monitor.cli.app import app; app(standalone_mode=False);"
        "print({'numpy', 'numba', 'river', 'sqlalchemy', 'aiokafka'} & set(sys.modules))"
    )
    said = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert "replay" in said
    assert said.splitlines()[-1] == "set()"
