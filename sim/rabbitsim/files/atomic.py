"""Write files so that a failure or Ctrl-C leaves the earlier ones whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rabbitsim.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only if the block ends without an error."""
    target = path.resolve()
    if target.is_dir():
        raise InputError(f"{path}: cannot write it: it is a folder")
    # A device or a pipe, such as /dev/stdout, must not be replaced by a file.
    special = path.exists() and not path.is_file()
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield path if special else draft
        if not special:
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing_all(*paths: Path) -> Iterator[list[Path]]:
    """As `replacing`, for files that belong together: none is replaced until all are written."""
    with ExitStack() as stack:
        yield [stack.enter_context(replacing(path)) for path in paths]


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8, making its folder if need be."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
