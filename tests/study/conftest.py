import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "rabbitsim"


@pytest.fixture
def desk():
    """Random arrivals at a few consumers."""
    return {
        "seed": 7,
        "broker": {"profile": "ideal"},
        "queues": {"work": {}},
        "publishers": {"app": {"routing_key": "work", "count": 200, "arrivals": {"poisson": "10/s"}}},
        "consumers": {"clerk": {"queue": "work", "prefetch": 1, "service": {"exponential": "150ms"}}},
        "expect": ["lateness.p99 < 1s"],
    }


@pytest.fixture
def traced(desk, tmp_path):
    """The same, with arrivals from a file."""
    (tmp_path / "at.csv").write_text("at\n" + "".join(f"{number / 10}\n" for number in range(50)))
    at = {"column": "at", "unit": "s"}
    return desk | {
        "publishers": {"app": {"routing_key": "work", "trace": str(tmp_path / "at.csv"), "at": at}}
    }


@pytest.fixture
def performed(monkeypatch):
    """The runs that were made in this process."""
    from rabbitsim.study.sweeps import pool

    made, perform = [], pool.perform
    monkeypatch.setattr(pool, "perform", lambda *trial: made.append(trial) or perform(*trial))
    return made
