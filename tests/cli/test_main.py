import os
import subprocess
import sys

import pytest

from rabbitsim.cli.main import main


def command(*words, **options):
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run([sys.executable, *words], stderr=subprocess.PIPE, text=True, check=False, **options)


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["--version"]])
def test_help_needs_no_heavy_library(words):
    done = command("-X", "importtime", "-m", "rabbitsim", *words)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "rabbitsim.cli.main" in imported) == (0, True)
    assert not imported & {"pandas", "numpy", "pydantic", "matplotlib", "rich"}


def test_the_version_says_which_build_it_is(capsys):
    from rabbitsim.core import cluster

    assert main(["--version"]) == 0
    assert ("interpreted" if cluster.__file__.endswith(".py") else "compiled") in capsys.readouterr().out


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        done = command("-m", "rabbitsim", "list", stdout=pipe)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        done = command("-m", "rabbitsim", "list", stdout=full)
    assert (done.returncode, done.stderr) == (2, "rabbitsim: No space left on device\n")


def test_a_terminal_that_cannot_show_a_name():
    words = ["run", "delayed-exchange", "--set", "name=订单"]
    done = command("-m", "rabbitsim", *words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stdout[:12]) == (0, "\\u8ba2\\u5355")


def test_a_brief_command_still_runs_the_exit_handlers_of_what_it_imports():
    code = (
        "import atexit, sys, rabbitsim.cli.list, rabbitsim.cli.main;"
        "rabbitsim.cli.list.execute = lambda _: atexit.register(print, 'tidied', end='') and 1;"
        "sys.exit(rabbitsim.cli.main.command())"
    )
    done = command("-c", code, "list", env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stdout) == (1, "tidied")


def test_a_program_that_runs_the_command_keeps_its_own_exit():
    code = (
        "import atexit, contextlib, gc, runpy, sys\n"
        "atexit.register(lambda: print('collecting:', gc.isenabled()))\n"
        "with contextlib.suppress(SystemExit): runpy.run_module('rabbitsim', run_name='__main__')\n"
        "sys.exit(3)"
    )
    done = command("-c", code, "list")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "collecting: True")


def test_a_brief_command_of_its_own_frees_nothing_at_its_end():
    done = command("-v", "-m", "rabbitsim", "list")
    assert (done.returncode, "# cleanup" in done.stderr) == (0, False)
    assert "# cleanup" in command("-v", "-m", "rabbitsim", "--help").stderr


def test_ctrl_c(capsys, monkeypatch):
    def interrupt(args):
        raise KeyboardInterrupt

    monkeypatch.setattr("rabbitsim.cli.list.execute", interrupt)
    assert main(["list"]) == 130
    assert capsys.readouterr().err == "rabbitsim: interrupted\n"


def test_with_no_standard_output_the_status_still_tells(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["run", "head-of-line"]) == 0
