import json
import subprocess
import sys

import pytest

import rabbitsim
from rabbitsim.cli import output
from rabbitsim.cli.main import main


def test_the_table_shows_the_figures_and_verdicts(capsys):
    assert main(["run", "head-of-line"]) == 0
    shown = capsys.readouterr()
    assert "2 acked" in shown.out
    assert "PASS  lateness.max == 55s" in shown.out
    assert shown.err == ""


def test_a_failed_expectation_gives_status_1(capsys):
    assert main(["run", "priority-backlog", "--set", "consumers.worker.start=0s"]) == 1
    assert "FAIL  priorities.5" in capsys.readouterr().out


def test_json_is_the_summary_and_nothing_else(capsys, tmp_path):
    assert main(["run", "head-of-line", "--json", "--out", str(tmp_path / "a/b")]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == rabbitsim.run("head-of-line").summary == rabbitsim.load(tmp_path / "a/b").summary


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "head-of-lin"], "Did you mean 'head-of-line'"),
        (["rnu"], "Did you mean 'run'"),
        (["run", "head-of-line", "--set", "consumers.worker.queue=wrok"], "Did you mean 'work'"),
        (["run", "head-of-line", "--json", "--set", "expect.0=lat == 0"], "Did you mean 'late'"),
        (["run", "head-of-line", "--out", __file__], "cannot write"),
    ],
)
def test_bad_input_gives_status_2_and_no_output(capsys, words, message):
    assert main(words) == 2
    shown = capsys.readouterr()
    assert message in shown.err
    assert shown.out == ""


def test_names_stay_text(capsys, tmp_path):
    name = "[red]:smile:\x1b[2J"
    path = tmp_path / "s.yaml"
    path.write_text(json.dumps({"name": name, "queues": {name: {}}}))
    assert main(["run", str(path)]) == 0
    assert capsys.readouterr().out.count("[red]:smile:\\x1b[2J") == 2
    path.write_text(json.dumps({name: 1}))
    assert main(["run", str(path)]) == 2
    assert "\x1b" not in capsys.readouterr().err


def test_list(capsys):
    assert main(["list"]) == 0
    assert "unpaid-orders" in capsys.readouterr().out
    assert main(["list", "--json"]) == 0
    assert rabbitsim.run(json.loads(capsys.readouterr().out)["head-of-line"]["path"]).passed


def test_a_long_run_shows_progress_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(output, "_QUIET_S", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert main(["run", "delayed-exchange", "--json"]) == 0
    shown = capsys.readouterr()
    assert "100%" in shown.err
    assert json.loads(shown.out)["published"] == 1


def test_a_summary_is_printed_without_the_heavy_libraries():
    code = "import sys; from rabbitsim.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", "head-of-line"], capture_output=True, text=True, check=True
    )
    assert "head-of-line" in done.stdout
    assert not {"pandas", "pyarrow", "matplotlib", "scipy", "pika", "numpy.ma"} & set(done.stderr.split())
