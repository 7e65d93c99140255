import sys

import pytest

from rabbitsim import InputError
from rabbitsim.scenario import capacity
from rabbitsim.scenario.traffic import sample

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows tells no limits")


@pytest.fixture(autouse=True)
def small_container(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text("100000000\n")
    files = [tmp_path / name for name in ("absent", "unlimited", "limited")]
    monkeypatch.setattr(capacity, "_CONTAINER_LIMITS", files)


@pytest.mark.parametrize(
    "publishers",
    [
        "{p: {count: 600_000}}",
        "{p: {count: 300_000}, q: {count: 300_000}}",
        "{p: {arrivals: {poisson: 1000/s}, stop: 10min}}",
        "{p: {arrivals: {every: 1ms}, stop: 10min}}",
    ],
)
def test_a_run_that_cannot_fit_is_refused(load, publishers):
    with pytest.raises(InputError, match=r"line 1: .*600,000 messages.* 0.1 GB, or about 500,000 messages"):
        sample(load(f"publishers: {publishers}"))


def test_so_is_a_trace(replay):
    with pytest.raises(InputError, match=r"t.csv: .*600,000 messages"):
        replay("at\n" + "1\n" * 600_000, at={"column": "at", "unit": "s"})


def test_only_the_messages_before_until_count(load):
    assert len(sample(load("until: 9s\npublishers: {p: {count: 50_000_000, arrivals: {every: 1s}}}"))) == 10
