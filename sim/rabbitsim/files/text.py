"""Read a user's file within a size limit."""

import json
from pathlib import Path
from typing import Any

from rabbitsim.errors import InputError

MB = 1 << 20
DEEPEST = 40  # levels of nesting, in any kind of file


def read_bytes(path: Path, limit_mb: int) -> bytes:
    """The file's content. One that is missing, unreadable or too large is an InputError."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # A pipe has no size, so the read is bounded too.
            data = b"" if size > limit_mb * MB else file.read(size or limit_mb * MB + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if max(size, len(data)) > limit_mb * MB:
        raise InputError(f"{path}: larger than {limit_mb:,} MB, which is the limit for this kind of file")
    return data


def read_json(path: Path, limit_mb: int, remedy: str) -> Any:
    """A JSON file that rabbitsim wrote, perhaps through PowerShell, which saves UTF-16."""
    data = read_bytes(path, limit_mb)
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        problem = f", line {error.lineno}: not valid JSON ({error.msg})"
    except (ValueError, RecursionError):
        problem = ": not valid JSON in UTF-8"
    raise InputError(f"{path}{problem}; {remedy}")
