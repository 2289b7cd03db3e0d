import pytest

from tests.monitor.engine.story import Stream


@pytest.fixture
def stream():
    return Stream()
