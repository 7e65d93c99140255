"""Puts a real `pika.BlockingConnection` on a `Link`. All use of pika's private parts is here."""

import copy
import socket
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

import pika
import pika.channel
import pika.connection
from pika import exceptions
from pika.adapters.blocking_connection import BlockingChannel, BlockingConnection

from rabbitsim.amqp.pika_link import Link
from rabbitsim.swapping import swapped

Parameters = pika.connection.Parameters
Configs = Parameters | Sequence[Parameters] | None
NewLink = Callable[[], Link]

_CREATE_ON_A_SOCKET = BlockingConnection._create_connection


def open_connection(parameters: Parameters | None, new_link: NewLink) -> BlockingConnection:
    """One connection to the simulator, leaving pika as it is for everybody else."""
    connection: Any = BlockingConnection.__new__(BlockingConnection)
    connection._create_connection = partial(_create_in_memory, new_link, connection)
    with without_deprecation():
        BlockingConnection.__init__(connection, parameters)
    return connection  # type: ignore[no-any-return]


@contextmanager
def without_deprecation() -> Iterator[None]:
    """pika warns that 2.0 drops `BlockingConnection`, which is no news to a caller who never named it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "BlockingConnection is deprecated", DeprecationWarning)
        yield


def cut_off(connection: Any) -> None:
    """End a connection on a socket as a killed process would. Any thread may call this."""
    if connection.is_open:
        with suppress(OSError, AttributeError):  # its own thread may be closing it
            connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)


@contextmanager
def connections_in_memory(new_link: NewLink) -> Iterator[None]:
    """Make every new `BlockingConnection` reach the simulator, whatever host it names."""
    with _creating_with(lambda *arguments: _create_in_memory(new_link, *arguments)):
        yield


@contextmanager
def connections_redirected(
    target: Parameters, on_open: Callable[[BlockingConnection], None]
) -> Iterator[None]:
    """Make every new `BlockingConnection` reach the real broker at `target`, whatever host it names."""

    def create(outer: BlockingConnection, configs: Configs, impl_class: Any) -> Any:
        parameters = copy.copy(_listed(configs)[0])
        for name in ("host", "port", "virtual_host", "credentials", "ssl_options"):
            setattr(parameters, name, getattr(target, name))
        outer._impl = _CREATE_ON_A_SOCKET(outer, parameters, impl_class)
        on_open(outer)
        return outer._impl

    with _creating_with(create):
        yield


@contextmanager
def _creating_with(create: Callable[..., Any]) -> Iterator[None]:
    # Changing the class, and not the name `pika.BlockingConnection`, reaches earlier imports and subclasses.
    with (
        swapped(BlockingConnection, "_create_connection", create),
        swapped(pika.BaseConnection, "_adapter_connect_stream", _refuse_other_adapters),
    ):
        yield


def _refuse_other_adapters(connection: object) -> None:
    raise NotImplementedError(
        f"rabbitsim redirects only pika.BlockingConnection, and this {type(connection).__name__} would reach "
        "the host that it names; point it at `rabbitsim serve` instead"
    )


def _listed(configs: Configs) -> list[Parameters]:
    if configs is None:
        return [pika.ConnectionParameters()]
    if isinstance(configs, Parameters):
        return [configs]
    if not configs:
        raise ValueError(f"Expected a non-empty sequence of connection parameters, but got {configs!r}.")
    return list(configs)


def _create_in_memory(new_link: NewLink, outer: Any, configs: Configs, _impl_class: object) -> "_Connection":
    candidates = _listed(configs)
    link = new_link()
    link.dial(candidates[-1].connection_attempts, candidates[-1].retry_delay)  # pika asks the last
    outer.sleep = partial(_sleep, outer, link)
    outcome: list[BaseException | None] = []
    inner = _Connection(link, candidates[0], outcome.append)
    while not outcome:
        link.poll()
    if outcome[0] is not None:
        raise outcome[0]
    return inner


# pika's `sleep` and `consume` read the real clock, so these two stand in for them.


def _sleep(connection: BlockingConnection, link: Link, duration: float) -> None:
    assert duration >= 0, duration
    deadline_us = link.now_us() + round(duration * 1e6)
    connection.process_data_events(duration)
    while (left_us := deadline_us - link.now_us()) > 0:
        connection.process_data_events(left_us / 1e6)


def _consume(
    channel: BlockingChannel,
    link: Link,
    queue: str,
    auto_ack: bool = False,
    exclusive: bool = False,
    arguments: dict[str, Any] | None = None,
    inactivity_timeout: float | None = None,
    *more: Any,
    **named: Any,
) -> Iterator[Any]:
    consume = partial(BlockingChannel.consume, channel, queue, auto_ack, exclusive, arguments)
    if inactivity_timeout is None:
        yield from consume(None, *more, **named)
        return
    timeout_us = round(inactivity_timeout * 1e6)
    deadline_us = link.now_us() + timeout_us
    for delivery in consume(0, *more, **named):
        if delivery[0] is None and (left_us := deadline_us - link.now_us()) > 0:
            channel._process_data_events(time_limit=left_us / 1e6)
        else:
            yield delivery
            deadline_us = link.now_us() + timeout_us


def _basic_get(channel: BlockingChannel, link: Link, queue: str, auto_ack: bool = False) -> Any:
    got = BlockingChannel.basic_get(channel, queue, auto_ack)
    if got[0] is None:
        link.found_nothing()
    return got


class _Channel(pika.channel.Channel):
    connection: "_Connection"

    def _generate_consumer_tag(self) -> str:
        return f"ctag{self.channel_number}.{next(self.connection.consumer_numbers):032x}"

    def basic_nack(self, *arguments: Any, **named: Any) -> None:
        self.connection.ioloop.stalls.count_rejection()
        super().basic_nack(*arguments, **named)

    def basic_reject(self, *arguments: Any, **named: Any) -> None:
        self.connection.ioloop.stalls.count_rejection()
        super().basic_reject(*arguments, **named)

    def _set_cookie(self, cookie: Any) -> None:
        super()._set_cookie(cookie)
        cookie.consume = partial(_consume, cookie, self.connection.ioloop)
        cookie.basic_get = partial(_basic_get, cookie, self.connection.ioloop)


class _Connection(pika.connection.Connection):
    """What `BlockingConnection` drives in place of a `SelectConnection`."""

    _transport = True

    def __init__(
        self, link: Link, parameters: Parameters, on_opened: Callable[[BaseException | None], None]
    ) -> None:
        self.ioloop = link
        self.consumer_numbers = count(1)
        self._get_write_buffer_size = link.unsent.__len__
        link.on_data = self._on_data_available
        link.on_end = self._on_end
        super().__init__(parameters, lambda _: on_opened(None), lambda _, error: on_opened(error))

    def _on_end(self) -> None:
        if not self.is_closed:
            lost = exceptions.StreamLostError("Transport indicated EOF")
            self._on_stream_terminated(lost if self._error is None else None)

    def _create_channel(self, channel_number: int, on_open_callback: Any) -> pika.channel.Channel:
        return _Channel(self, channel_number, on_open_callback)

    @staticmethod
    def _tune_heartbeat_timeout(client_value: int | None, server_value: int) -> int:
        return 0

    def _adapter_connect_stream(self) -> None:
        self._on_stream_connected()

    def _adapter_disconnect_stream(self) -> None:
        self.ioloop.hang_up()

    def _adapter_emit_data(self, data: bytes) -> None:
        self.ioloop.unsent.append(data)

    def _adapter_call_later(self, delay: float, callback: Callable[[], Any]) -> object:
        return self.ioloop.call_later(delay, callback)

    def _adapter_remove_timeout(self, timeout_id: Any) -> None:
        self.ioloop.remove_timeout(timeout_id)

    def _adapter_add_callback_threadsafe(self, callback: Callable[..., Any]) -> None:
        if not callable(callback):
            raise TypeError(f"callback must be a callable, but got {callback!r}")
        self.ioloop.add_callback_threadsafe(callback)
