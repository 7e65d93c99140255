import pytest

from live.mocks import mock_broker
from rabbitsim.live.address import PASSWORD_VARIABLE


@pytest.fixture
def broker(monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    with mock_broker() as mock:
        yield mock
