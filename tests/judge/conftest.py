import os

import pytest

from gapwatch.judge import Judge, NoIsolation


def opened(**options):
    try:
        with Judge(seconds=20, megabytes=512, **options) as judge:
            yield judge
    except NoIsolation as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def judge():
    yield from opened()


@pytest.fixture(scope="session", params=[True, False], ids=["landlock", "seccomp alone"])
def each_judge(request):
    yield from opened(landlock=request.param)
