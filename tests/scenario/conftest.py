from textwrap import dedent

import pytest

from rabbitsim.scenario import load_scenario
from rabbitsim.scenario.traffic import sample


@pytest.fixture
def load(tmp_path):
    """Load YAML text from a file named s.yaml."""

    def load(text, overrides=None):
        path = tmp_path / "s.yaml"
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return load_scenario(path, overrides)

    return load


@pytest.fixture
def replay(tmp_path):
    """The traffic of one publisher whose trace, t.csv, has this content."""

    def replay(content, consumers=None, **publisher):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sample(
            load_scenario({"publishers": {"p": {"trace": path, **publisher}}, "consumers": consumers})
        )

    return replay
