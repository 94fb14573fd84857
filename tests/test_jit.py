import os
import shutil
import subprocess
import sys
from pathlib import Path

import gapwatch


def test_compiled_code_is_announced_cached_outside_the_install_and_never_stale(tmp_path):
    package = shutil.copytree(
        Path(gapwatch.__file__).parent, tmp_path / "gapwatch", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "__pycache__").touch()  # a file in its place makes the folder unwritable, even for root
    (package / "number.py").write_text("NUMBER = 1\n")
    (package / "answer.py").write_text(
        "from gapwatch.jit import kernel\nfrom gapwatch.number import NUMBER\n\n"
        "@kernel\ndef answer():\n    return NUMBER\n"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}

    def run():
        command = [sys.executable, "-c", "from gapwatch.answer import answer; print(answer())"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )
        return done.stdout.strip(), "Compiling" in done.stderr

    assert [run(), run()] == [("1", True), ("1", False)]
    (package / "number.py").write_text("NUMBER = 2\n")
    assert run() == ("2", True)


def test_loading_compiled_code_does_not_import_scipy():
    """A kernel that calls a reduction such as `mean` or `argmax` does, and slows every start by a fifth."""
    run = Path(__file__).parent / "data" / "trl-sentiment"
    code = (
        "import gapwatch, sys; gapwatch.scan(sys.argv[1], columns={'outcome': 'distinct_words'}); "
        "print('numba.np.arraymath' in sys.modules)"
    )
    gapwatch.scan(run, columns={"outcome": "distinct_words"})  # compiles, if nothing has yet
    done = subprocess.run([sys.executable, "-c", code, run], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "False"
