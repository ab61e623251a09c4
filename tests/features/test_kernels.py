import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_kernels_run_where_the_install_cannot_be_written(tmp_path, home_is_writable):
    (tmp_path / "loop.py").write_text(
        "from retention_agent.features.kernels import kernel\n"
        "@kernel\ndef twice(n): return 2 * n\n"
        "@kernel\ndef four_times(n): return twice(twice(n))\n"
        "print(four_times(3))\n"
    )
    # A file in a folder's place stops root too, which permissions would not.
    (tmp_path / "__pycache__").touch()
    cache = tmp_path / ("cache" if home_is_writable else "__pycache__")
    env = os.environ | {"HOME": str(cache), "XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, tmp_path / "loop.py"], env=env).strip() == b"12"
    assert any(tmp_path.rglob("*.nbc")) == home_is_writable
