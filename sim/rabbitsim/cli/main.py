"""Pick the subcommand, and turn every way of stopping into an exit status.

The module `rabbitsim.cli.NAME` of a command has `add_arguments(parser)` and `execute(args) -> int`.
Only the chosen one is imported.
"""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import NoReturn

from rabbitsim.errors import InputError, shown, suggestion, without_secrets

COMMANDS = {
    "run": "simulate a scenario and check its expectations",
    "compare": "run the same messages through every delay strategy",
    "check": "find what a broker version refuses or loses in a definitions file",
    "migrate": "turn a broker's export into a rehearsed plan for a newer RabbitMQ",
    "sweep": "run a grid of settings, with replications and confidence intervals",
    "size": "find the smallest value of a setting that meets the expectations",
    "serve": "serve AMQP 0-9-1 and the management API on a fast or a manual clock",
    "calibrate": "measure a real broker and write its cost profile",
    "verify": "run a scenario on a real broker and compare it with the simulation",
    "bench": "time the simulator on this machine",
    "list": "list the bundled scenarios",
    "init": "write a commented scenario to start from",
}
BRIEF = ("run", "check", "list", "init")
"""These do one thing and end. Looking for garbage among what they import would be a quarter of their time."""
BAD_INPUT = 2
# What a shell reports for a process ended by SIGINT or SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141


def command() -> int:
    """`main` in a process of its own, which need not start or end as a library must."""
    if _has_a_host(sys._getframe(1)):
        return main()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its threads can double NumPy's import
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # the search for them reads every package
    if not set(sys.argv[1:2]) <= set(BRIEF):
        return main()
    gc.disable()
    status: int | None = None

    @atexit.register  # before the libraries register theirs, so it is the last to run
    def end_without_freeing_objects() -> None:
        if status is not None:
            _drop_unwritable_output()
            os._exit(status)

    status = main()
    return status


def _has_a_host(script: FrameType) -> bool:
    """Whether another program runs the script, as a notebook's `%run` does. The exit status is then the host's."""
    frame = script.f_back
    while frame is not None and frame.f_globals.get("__name__") == "runpy":
        frame = frame.f_back
    return frame is not None


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    sys.stdout = sys.stdout or io.StringIO()  # it is None if the shell closed it
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show is no reason to lose the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            sys.stdout.flush()
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except MemoryError:
        return _fail("out of memory; try fewer messages", BAD_INPUT)
    except BrokenPipeError:
        _drop_unwritable_output()
        return PIPE_CLOSED
    except OSError as error:
        _drop_unwritable_output()
        place = f"{error.filename}: " if error.filename else ""
        return _fail(without_secrets(f"{place}{error.strerror or error}"), BAD_INPUT)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_secrets(message))


def _dispatch(words: list[str]) -> int:
    parser = _Parser(
        prog="rabbitsim",
        description="RabbitMQ on virtual time.",
        epilog="Start with: rabbitsim run order-reminders",
    )
    parser.add_argument("--version", action="store_true", help="show the version and whether it is compiled")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()
    }
    if words and not words[0].startswith("-"):
        if words[0] not in COMMANDS:
            raise InputError(f"there is no command {shown(words[0])}. {suggestion(words[0], COMMANDS)}")
        module = import_module(f"rabbitsim.cli.{words[0]}")
        module.add_arguments(parsers[words[0]])
        status: int = module.execute(parsers[words[0]].parse_args(words[1:]))
        return status
    if parser.parse_args(words).version:
        print(_version())
    else:
        parser.print_help()
    return 0


def _version() -> str:
    from importlib.metadata import version

    from rabbitsim.build import is_compiled

    return f"rabbitsim {version('rabbitsim')} ({'compiled' if is_compiled() else 'interpreted'})"


def _fail(text: str, status: int) -> int:
    from rabbitsim.wording import printable

    print("rabbitsim:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)
    return status


def _drop_unwritable_output() -> None:
    # Otherwise Python flushes standard output again as it exits, and prints that failure.
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
