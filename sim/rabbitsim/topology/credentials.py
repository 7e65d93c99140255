"""Takes the credentials out of a runtime parameter as it is read, so that nothing later can show them."""

import re
from typing import Any

from rabbitsim.errors import SECRET
from rabbitsim.files.text import DEEPEST
from rabbitsim.topology.model import Parameter

_SECRET_KEY = re.compile(f"{SECRET}|^user(name)?$", re.IGNORECASE)
_SECRET_IN_QUERY = re.compile(rf"(?<=[?&])[^?&=]{{0,40}}(?:{SECRET})[^?&=]{{0,40}}=[^&]*&?", re.IGNORECASE)


def parameter_without_credentials(component: str, name: str, value: Any) -> Parameter:
    cleaned = _cleaned(value, 0)
    return Parameter(component, name, cleaned, had_credentials=cleaned != value)


def _cleaned(value: Any, depth: int) -> Any:
    if depth > DEEPEST:
        return None
    if isinstance(value, dict):
        return {key: _cleaned(each, depth + 1) for key, each in value.items() if not _is_secret(key)}
    if isinstance(value, list):
        # `rabbitmqctl` writes some tables as lists of pairs.
        kept = [each for each in value if not (isinstance(each, list) and each and _is_secret(each[0]))]
        return [_cleaned(each, depth + 1) for each in kept]
    if isinstance(value, str) and "://" in value:
        scheme, _, rest = value.partition("://")
        # Up to the last @, since people leave @ and / unescaped in a password.
        login, _, address = rest.rpartition("@")
        if any(found.start() <= len(login) < found.end() for found in _SECRET_IN_QUERY.finditer(rest)):
            return f"{scheme}://"  # that @ is inside a secret, so any part of the rest may be one
        address, removed = _SECRET_IN_QUERY.subn("", address)
        return f"{scheme}://{address.rstrip('?&') if removed else address}"
    return value


def _is_secret(key: object) -> bool:
    return isinstance(key, str) and _SECRET_KEY.search(key) is not None
