"""Compile the hot modules with mypyc. Without a C compiler the same source installs as plain Python."""

import os
import re
import sys
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

SOURCE = Path("sim/rabbitsim")
SIMPY_SIDE = ["values", "inbox", "receiver", "port"]
PROTOCOL = ["methods", "codec", "output", "heartbeats", "channel", "session"]
COMPILED = ["core/**/*.py", "workload/*.py", "bench/loops.py", "virtual_time/driver.py"]
COMPILED += [f"amqp/{name}.py" for name in PROTOCOL] + [f"broker/{name}.py" for name in SIMPY_SIDE]
# fields.py subclasses built-in types, which mypyc cannot make native. No message passes through the views.
INTERPRETED = {"__init__.py", "fields.py", "views.py", "vhost.py"}
# Scripted messages pass through these modules. The others spend their time in calls to Python, or seldom run.
PER_MESSAGE = """
    buffers clock message envelope fifo shelf wheel ledger history journal queue_log node
    process machine queue_work plugin_work channel_work queue classic quorum consumers store dead_letters
    router index delay_plugin unacked delivering sending flow_control column address publisher publishing_client
    worker consumer_group handler distributions totals publication chains loops
""".split()  # noqa: SIM905

# These find things in mypyc's C.
FUNCTION = re.compile(r"^(static [\w *]+\n)?(\w[\w *]*[ *])?(?P<name>\w+)\([^\n;]*\)( |\n)\{$", re.MULTILINE)
OURS = re.compile(r"CPyDef_(?!\w+top_level__$)\w+")
HOT = re.compile(rf"CPyDef_(\w+___)?({'|'.join(PER_MESSAGE)})___\w+")
FREEING = re.compile(r"\w+_(dealloc|traverse|clear)")
BOUNDS_CHECK = re.compile(r"(= \(uint64_t\)\w+ < \(uint64_t\)\w+;\n +if \()(\w+)")
TRASHCAN = re.compile(r"(CPy_TRASHCAN_BEGIN\(self, )(\w+)")
PREAMBLE = """
#include <Python.h>
#ifdef __clang__
#define GLUE __attribute__((optnone, noinline))
#define LIGHT
#else
#define GLUE __attribute__((optimize("O0")))
#define LIGHT __attribute__((optimize("O1")))
#endif
/* The paths that lead to these are then kept apart from the hot code. */
__attribute__((cold)) void CPy_AddTraceback(const char *, const char *, int, PyObject *);
__attribute__((cold)) void _Py_Dealloc(PyObject *);
"""


class BuildIfPossible(build_ext):
    """All of the extensions or none: the modules' stubs are useless without their shared library."""

    def run(self):
        self.parallel = True
        try:
            super().run()
        except (BaseError, CCompilerError) as error:
            for output in self.get_outputs():
                Path(output).unlink(missing_ok=True)
            self.extensions = []
            print(f"rabbitsim: installing the slower, interpreted build: {error}", file=sys.stderr)


def effort(function):
    """Half of the C runs once, or only passes values between Python and our functions. That is glue."""
    name = function["name"]
    if name.endswith(("Journal___report", "Journal___hop")):  # few messages are harmed or traced
        return "__attribute__((cold)) "
    if OURS.fullmatch(name):
        return "" if HOT.fullmatch(name) else "LIGHT "
    return "LIGHT " if FREEING.fullmatch(name) else "GLUE "


def with_hints(text):
    """Optimising everything would take over twice as long."""
    text = FUNCTION.sub(lambda function: effort(function) + function[0], text)
    # The compiler would take a negative index for as likely as any other, and jump to and fro.
    return PREAMBLE + BOUNDS_CHECK.sub(r"\1likely(\2)", text)


def with_safe_freeing(text):
    """mypyc lets Python put off freeing an `acyclic` object, which writes to a header that it does not have."""
    return TRASHCAN.sub(r"\1(PyType_IS_GC(Py_TYPE(self)) ? \2 : NULL)", text)


def extensions():
    # An editable install would leave compiled modules beside their source, where they hide later edits.
    if os.environ.get("RABBITSIM_INTERPRETED") or "editable_wheel" in sys.argv:
        return []
    from mypyc.build import mypycify

    found = [path for pattern in COMPILED for path in sorted(SOURCE.glob(pattern))]
    paths = [str(path) for path in found if path.name not in INTERPRETED]
    # The same C whatever else is installed, and no time spent on the types of pandas.
    flags = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-site-packages"]
    modules = mypycify([*flags, *paths], opt_level="2", debug_level="0", group_name="rabbitsim.compiled")
    source = Path(modules[0].sources[0])
    text = with_safe_freeing(source.read_text(encoding="utf-8"))
    source.write_text(text if sys.platform == "win32" else with_hints(text), encoding="utf-8")
    if sys.platform != "win32":
        for module in modules:
            # The first two let the compiler inline across the shared library's functions.
            module.extra_compile_args = [
                *module.extra_compile_args,
                "-fno-semantic-interposition",
                "-fvisibility=hidden",
                "-fno-plt",
                # Its paths for errors make even a one-line method look too long to inline. These gain about 8%.
                "--param=max-inline-insns-auto=200",
                "--param=inline-unit-growth=150",
                "-Wno-all",  # looking for warnings in generated C takes a third of the time, even if -w hides them
                "-w",
            ]
    return modules


setup(
    packages=[*find_packages("sim"), "rabbitsim.scenarios", "rabbitsim.peers"],
    package_dir={"": "sim", "rabbitsim.scenarios": "scenarios", "rabbitsim.peers": "benchmarks/peers"},
    ext_modules=extensions(),
    cmdclass={"build_ext": BuildIfPossible},
)
