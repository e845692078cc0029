import subprocess
import sys

import rowview as rv


def test_importing_loads_no_heavy_library():
    code = "import sys, rowview; print({'numpy', 'polars', 'numba', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_loads_and_is_documented():
    assert [name for name in rv.__all__ if not getattr(rv, name).__doc__] == []
