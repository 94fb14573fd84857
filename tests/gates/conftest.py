import pytest

import gapwatch


@pytest.fixture
def gate_file(tmp_path):
    """Write one gate, given as keys with semicolons between them."""

    def write(keys):
        path = tmp_path / "gates.toml"
        path.write_text('[[gate]]\nname = "g"\n' + keys.replace("; ", "\n") + "\n")
        return path

    return write


@pytest.fixture
def judged(gate_file):
    return lambda run, keys, **options: gapwatch.gate(run, gate_file(keys), **options).gates[0]
