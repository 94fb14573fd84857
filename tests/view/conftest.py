import pytest
from view.viewing import RUN

import gapwatch


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view") / "audit"
    gapwatch.scan(RUN, folder)
    gapwatch.verify(folder, verifier=lambda rollout: "shutil" not in rollout["response"], budget=24)
    with gapwatch.view(folder) as viewer:
        yield folder, viewer


@pytest.fixture
def audit(served):
    return served[0]


@pytest.fixture
def viewer(served):
    """One viewer for every test, with no labels at the start of each."""
    served[1].labels.unlink(missing_ok=True)
    return served[1]
