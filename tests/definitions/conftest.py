import json

import pytest

from rabbitsim.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line in an empty folder. Gives the status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture
def saved(tmp_path):
    def save(definitions):
        path = tmp_path / "definitions.json"
        path.write_text(definitions if isinstance(definitions, str) else json.dumps(definitions), "utf-8")
        return path

    return save
