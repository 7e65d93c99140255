"""Where a real broker is, and how to log in. No repr, message or traceback from here holds a password."""

import os
import re
import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from rabbitsim.errors import HIDDEN, InputError

PASSWORD_VARIABLE = "RABBITSIM_PASSWORD"
KEY_PASSWORD_VARIABLE = "RABBITSIM_KEY_PASSWORD"
_FORM = "Write it as amqp://USER:PASSWORD@HOST:5672 or amqps://USER:PASSWORD@HOST?certfile=FILE&keyfile=FILE"
_TLS_FILES = ("cacertfile", "certfile", "keyfile")
_PORTS = {"amqp": 5672, "amqps": 5671, "http": 80, "https": 443}


class Login:
    """A user and a password."""

    def __init__(self, user: bytes, password: bytes) -> None:
        self.user = user
        self._password = password

    def password(self) -> bytes:
        """For the wire. Keep it out of variables, since tracebacks can show them."""
        return self._password

    def token(self) -> str:
        """As HTTP basic authentication spells it."""
        return b64encode(self.user + b":" + self._password).decode()

    def hidden_in(self, text: str) -> str:
        """A server's words, in case they repeat the password."""
        text = text.replace(self.token(), HIDDEN)
        return text.replace(self._password.decode(errors="replace"), HIDDEN) if self._password else text


@dataclass(frozen=True)
class Endpoint:
    """One listener of a broker. `str()` gives its URL with no login."""

    scheme: str
    host: str
    port: int
    prefix: str
    login: Login = field(repr=False, compare=False)
    tls: ssl.SSLContext | None = field(default=None, repr=False, compare=False)
    heartbeat_s: int | None = None
    """None takes the broker's."""
    by_certificate: bool = False
    """Whether the client's certificate names the user, in place of the login."""

    @property
    def secure(self) -> bool:
        return self.tls is not None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.prefix}"


@dataclass(frozen=True)
class Address:
    """A broker's AMQP listener and its management API."""

    amqp: Endpoint
    management: Endpoint


def parse_address(url: str, management: str | None = None) -> Address:
    """The management API defaults to port 15672 of the same host or, for amqps, to HTTPS on 15671."""
    address = _address(url, management)
    del url, management  # a traceback may show this frame's variables
    if isinstance(address, str):
        raise InputError(address)
    return address


def without_logins(text: str) -> str:
    """`text` with the logins of any URLs in it hidden."""
    return re.sub(r"(://|(?<!\S)(?![^\s]*://)(?=[^\s:]+:)).*@", rf"\1{HIDDEN}@", text)


def _address(url: str, management: str | None) -> Address | str:
    amqp = _endpoint(url, "amqp", Login(b"guest", os.fsencode(os.environ.get(PASSWORD_VARIABLE, "guest"))))
    if isinstance(amqp, str):
        return f"the broker's URL {amqp}. {_FORM}"
    if management is None:
        # A password that AMQP encrypts must not travel in the clear beside it.
        scheme, port = ("https", 15671) if amqp.secure else ("http", 15672)
        return Address(amqp, Endpoint(scheme, amqp.host, port, "", amqp.login, amqp.tls))
    api = _endpoint(management, "http", amqp.login, amqp.tls)
    if isinstance(api, str):
        return f"the management URL {api}. Write it as http://HOST:15672"
    return Address(amqp, api)


def _endpoint(url: str, family: str, login: Login, tls: ssl.SSLContext | None = None) -> Endpoint | str:
    """Or what is wrong, which quotes nothing: any part of a malformed URL may be the password."""
    scheme, _, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in (family, family + "s"):
        return f"must start with {family}:// or {family}s://"
    credentials, _, place = rest.rpartition("@")
    if re.search("[/?#]", credentials):
        return "has /, ? or # before its last @; in a password write them as %2F, %3F and %23"
    try:
        parts = urlsplit("//" + place)
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError:
        return "has a malformed host, or a port that is not a number up to 65535"
    if not host or port == 0 or re.search(r"[\x00-\x20\x7f]", place) or not parts.path.isascii():
        return "lacks a host, or has a space or port 0 in it"
    if credentials:
        user, colon, password = os.fsencode(credentials).partition(b":")
        if not colon and PASSWORD_VARIABLE not in os.environ:
            return f"has a user but no password, and {PASSWORD_VARIABLE} is not set"
        secret = unquote_to_bytes(password) if colon else os.fsencode(os.environ[PASSWORD_VARIABLE])
        login = Login(unquote_to_bytes(user), secret)
    prefix = parts.path.rstrip("/").removesuffix("/api") if family == "http" else ""
    options = {
        key: unquote(value) for key, _, value in (pair.partition("=") for pair in parts.query.split("&"))
    }
    files = {key: os.path.expanduser(options[key]) for key in _TLS_FILES if key in options}
    mechanism, heartbeat = options.get("auth_mechanism", "plain").lower(), options.get("heartbeat")
    if files and scheme == family:
        return f"names a certificate, which needs {family}s://"
    if mechanism not in ("plain", "external") or (mechanism == "external" and "certfile" not in files):
        return "must have `auth_mechanism=plain`, or `auth_mechanism=external` together with `certfile`"
    if heartbeat is not None and not re.fullmatch("[0-9]{1,4}", heartbeat):
        return "has a `heartbeat` that is not a whole number of seconds"
    context = None if scheme == family else tls if tls and not files else _tls_context(files)
    if isinstance(context, str):
        return context
    heartbeat_s = None if heartbeat is None else int(heartbeat)
    return Endpoint(
        scheme, host, port or _PORTS[scheme], prefix, login, context, heartbeat_s, mechanism == "external"
    )


def _tls_context(files: dict[str, str]) -> ssl.SSLContext | str:
    """The keys are those of RabbitMQ's own clients."""
    for key, path in files.items():
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return f"has a `{key}` that is no file, or cannot be read"
    if "keyfile" in files and "certfile" not in files:
        return "has a `keyfile` but no `certfile`"
    try:
        context = ssl.create_default_context(cafile=files.get("cacertfile"))
    except OSError:
        return "has a `cacertfile` that holds no certificate in PEM format"
    try:
        if "certfile" in files:
            # Without a function, OpenSSL would ask for the password on the terminal.
            context.load_cert_chain(
                files["certfile"], files.get("keyfile"), lambda: os.environ.get(KEY_PASSWORD_VARIABLE, "")
            )
    except OSError:
        return (
            "needs a certificate in `certfile` and its own key in `keyfile`, both in PEM format, "
            f"and any password of the key in {KEY_PASSWORD_VARIABLE}"
        )
    return context
