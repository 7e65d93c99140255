"""Write files so that a failure or Ctrl-C leaves the earlier ones whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rabbitsim.errors import InputError


@contextmanager
def replacing_all(*paths: Path) -> Iterator[list[Path]]:
    """Yield a path to write to for each of `paths`. Either all of them are replaced at the end, or none is."""
    targets: dict[Path, Path] = {}
    try:
        yield [_draft(path, targets) for path in paths]
        _move_all(targets)
    except OSError as error:
        place = paths[0] if len(paths) == 1 else paths[0].parent
        raise InputError(f"{place}: cannot write it: {error.strerror or error}") from None
    finally:
        _remove(*targets)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8, making its folder if need be."""
    with replacing_all(path) as [draft]:
        draft.write_text(text, encoding="utf-8")


def _hidden_twin(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}{path.suffix[:20]}")


def _draft(path: Path, targets: dict[Path, Path]) -> Path:
    if path.is_dir():
        raise InputError(f"{path}: cannot write it: it is a folder")
    # A device or a pipe, such as /dev/stdout, must not be replaced by a file.
    if path.exists() and not path.is_file():
        return path
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _hidden_twin(target)
    targets[draft] = target
    return draft


def _move_all(targets: dict[Path, Path]) -> None:
    spares = {target: _hidden_twin(target) for target in targets.values() if target.exists()}
    touched = []
    try:
        for draft, target in targets.items():
            if target in spares:
                shutil.copymode(target, draft)
                _duplicate(target, spares[target])
        for draft, target in targets.items():
            touched.append(target)
            os.replace(draft, target)
    except BaseException:
        for target in touched:
            if target in spares:
                os.replace(spares[target], target)
            else:
                _remove(target)
        # Reached only once all is restored: until then the spares are the earlier files.
        _remove(*spares.values())
        raise
    _remove(*spares.values())


def _duplicate(path: Path, spare: Path) -> None:
    try:
        os.link(path, spare)
    except OSError:  # not every file system has hard links
        shutil.copy2(path, spare)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
