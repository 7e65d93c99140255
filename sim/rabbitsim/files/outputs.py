"""Write files: all of them or none, and never over an input or a file that rabbitsim did not write."""

import json
import os
import secrets
import shutil
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rabbitsim.errors import InputError
from rabbitsim.files.authorship import written_by_rabbitsim
from rabbitsim.files.signals import Interruptions

REPORT = "report.html"
Writer = Callable[[Path], object]
Folder = str | os.PathLike[str]


def check_files(
    folder: Folder | None, names: Iterable[str], inputs: Iterable[Path] = (), *, force: bool = False
) -> None:
    """Refuse what `write_files` would refuse. Call it before work that is slow or cannot be repeated."""
    if folder is None:
        return
    present = [path for path in inputs if os.path.exists(path)]
    for path in (Path(folder, name) for name in names):
        try:
            if problem := _problem(path, present, force):
                raise InputError(f"{path}: {problem}")
        except OSError as error:
            raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None


def _problem(path: Path, inputs: list[Path], force: bool) -> str | None:
    if path.is_dir():
        return "cannot write it: it is a folder"
    if _is_stream(path):
        return None
    target = Path(os.path.realpath(path))
    nearest = next(parent for parent in target.parents if os.path.lexists(parent))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return f"cannot write it: {nearest} is not a folder that can be written to"
    for source in inputs:
        if path.exists() and path.samefile(source):
            return "this file is an input, and the output would replace it; write to another place"
        if path.suffix == ".parquet" and source.resolve() in target.parents:
            return f"the output would become a part of the trace {source}; write to another place"
    if path.exists() and path.stat().st_size and not (force or written_by_rabbitsim(path)):
        return (
            "the output would replace this file, which rabbitsim did not write or which was changed since; "
            "write to another place, or move the file away"
        )
    return None


def write_files(
    folder: Folder, files: Mapping[str, str | Writer], inputs: Iterable[Path] = (), *, force: bool = False
) -> list[Path]:
    """Each name has its text, or a function that writes it to the path given.

    `force` is for a user who has asked to replace a file of their own. An input is never replaced.
    """
    check_files(folder, files, inputs, force=force)
    paths = [Path(folder, name) for name in files]
    targets: dict[Path, Path] = {}
    interruptions = Interruptions()
    try:
        with interruptions:
            try:
                for path, content in zip(paths, files.values(), strict=True):
                    _write(path if _is_stream(path) else _draft(path, targets), content)
                with interruptions.held():
                    _move_all(targets)
            finally:
                _remove(targets)
    except OSError as error:
        place = paths[0] if len(paths) == 1 else folder
        raise InputError(f"{place}: cannot write it: {error.strerror or error}") from None
    finally:
        if interruptions.received not in (None, signal.SIGINT):
            signal.raise_signal(interruptions.received)  # now that no draft is left, it ends the process
    return paths


def write_file(
    path: Path, content: str | Writer, inputs: Iterable[Path] = (), *, force: bool = False
) -> None:
    write_files(path.parent, {path.name: content}, inputs, force=force)


def as_json(document: object) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _is_stream(path: Path) -> bool:
    """A device or a pipe, such as /dev/stdout, must not be replaced by a file."""
    return path.exists() and not path.is_file()


def _write(path: Path, content: str | Writer) -> None:
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8", newline="\n")  # on Windows too, for shell commands
    else:
        content(path)


def _hidden_twin(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}{path.suffix[:20]}")


def _draft(path: Path, targets: dict[Path, Path]) -> Path:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _hidden_twin(target)
    targets[draft] = target
    return draft


def _move_all(targets: dict[Path, Path]) -> None:
    """A rename can fail, as on Windows when a file is open. Those before it are then undone."""
    renamed: list[tuple[Path, Path]] = []
    earlier = []
    try:
        for draft, target in targets.items():
            steps = [(draft, target)]
            if target.exists():
                shutil.copymode(target, draft)
                earlier.append(_hidden_twin(target))
                steps.insert(0, (target, earlier[-1]))
            for step in steps:
                os.replace(*step)
                renamed.append(step)
    except BaseException:
        for source, destination in reversed(renamed):
            os.replace(destination, source)
        raise
    _remove(earlier)


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
