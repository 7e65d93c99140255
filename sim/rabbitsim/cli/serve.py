"""`rabbitsim serve`: the broker on TCP ports, until SIGINT or SIGTERM."""

import argparse
import asyncio
import ipaddress
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tornado.netutil import bind_sockets

from rabbitsim.broker import Broker
from rabbitsim.cli.output import print_json
from rabbitsim.cli.run import print_summary
from rabbitsim.core import VERSIONS
from rabbitsim.errors import InputError, shown
from rabbitsim.files.outputs import check_files
from rabbitsim.serve.manual_clock import Waits, real_seconds
from rabbitsim.serve.registry import Accounts, read_accounts
from rabbitsim.serve.server import Server
from rabbitsim.serve.web import http_server
from rabbitsim.topology import Definitions, read_definitions
from rabbitsim.topology.parsing import parse
from rabbitsim.wording import printable

SPEED = 60
MAX_SPEED = 100_000
MANAGEMENT_PORT = 15672
_LAST_PORT = 65535
_CANNOT_LISTEN = (OSError, UnicodeError)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--clock",
        choices=["fast", "manual"],
        default="fast",
        help="a manual clock stands still until told to advance",
    )
    add(
        "--speed", type=float, help=f"for the fast clock: virtual seconds in each real one (default: {SPEED})"
    )
    add("--patience", metavar="TIME", help="for the manual clock: how long to wait for an ack (default: 1s)")
    add(
        "--quiet",
        metavar="TIME",
        help="for the manual clock: how long clients must be silent before time goes on (default: 20ms)",
    )
    add(
        "--version",
        choices=VERSIONS,
        default="4.2",
        help="the RabbitMQ version to simulate (default: %(default)s)",
    )
    add("--nodes", type=int, default=1, help="the number of nodes; each listens on the next port")
    add("--metadata-store", choices=["khepri", "mnesia"], help="mnesia for a 4.2 node that was upgraded")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=5672, help="for AMQP; 0 takes free ports for all (default: %(default)s)")
    add(
        "--management-port",
        type=int,
        metavar="PORT",
        help=f"for HTTP (default: {MANAGEMENT_PORT} if it is free)",
    )
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a domain name that HTTP clients may use",
    )
    add("--definitions", type=Path, metavar="FILE", help="start, and reset, with these exported definitions")
    add("--vhost", help="take only this virtual host from the definitions")
    add("--out", type=Path, metavar="DIR", help="on exit, write the files of `run --out` here")
    add("--json", action="store_true", help="on exit, print the summary as JSON")


def execute(args: argparse.Namespace) -> int:
    _check(args)
    broker = Broker(version=args.version, nodes=args.nodes, metadata_store=args.metadata_store)
    # Windows's usual loop reads ahead, so a request could pass a publish that was sent before it.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(_serve(broker, args))

    from rabbitsim.results.result import Result

    result = Result.from_broker(broker)
    try:
        if args.out:
            result.save(args.out)
    finally:  # a full disk must not cost the summary too
        (print_json if args.json else print_summary)(result.summary)
    return 0


def _check(args: argparse.Namespace) -> None:
    for option, port in (("--port", args.port), ("--management-port", args.management_port or 0)):
        if not 0 <= port <= _LAST_PORT:
            raise InputError(f"{option} is {port}, and must be from 0 to {_LAST_PORT}")
    if not args.host:  # as from an unset shell variable; asyncio would listen everywhere
        raise InputError("--host is empty; give an address, such as 127.0.0.1")
    if args.vhost is not None and not args.definitions:
        raise InputError("--vhost picks from --definitions; clients may name any virtual host")
    if args.out:
        from rabbitsim.results.storage import FILES

        check_files(args.out, FILES)


def _speed(args: argparse.Namespace) -> float | None:
    if args.clock == "manual":
        if args.speed is not None:
            raise InputError("a manual clock has no --speed; leave one of the two out")
        return None
    if args.speed is not None and not 0 < args.speed <= MAX_SPEED:
        raise InputError(f"--speed is {args.speed:g}, and must be above 0 and at most {MAX_SPEED}")
    return float(args.speed or SPEED)


def _waits(args: argparse.Namespace) -> Waits:
    given = {name: text for name in ("patience", "quiet") if (text := getattr(args, name)) is not None}
    if given and args.clock != "manual":
        raise InputError(f"--{next(iter(given))} is for --clock manual")
    return Waits(**{f"{name}_s": real_seconds(text, f"--{name}") for name, text in given.items()})


def _definitions(args: argparse.Namespace) -> Definitions | None:
    if args.definitions is None:
        return None
    definitions = read_definitions(args.definitions, args.vhost)
    if args.vhost is None:
        return definitions
    return replace(definitions, vhosts={args.vhost: definitions.vhosts[definitions.pick(args.vhost)]})


def _accounts(args: argparse.Namespace) -> Accounts | None:
    """They have no effect, so a fault in them is no reason to stop."""
    with suppress(InputError):
        return args.definitions and read_accounts(parse(args.definitions, {}))
    return None


async def _serve(broker: Broker, args: argparse.Namespace) -> None:
    server = Server(broker, _speed(args), _waits(args), _definitions(args), _accounts(args))
    notes = [f"{finding.severity}: {finding.evidence} {finding.remedy}" for finding in broker.left_out]
    await _bind_amqp(server, args)
    sockets = _bind_http(args, notes)
    server.http_addresses = [each.getsockname()[:2] for each in sockets]
    http = http_server(server, [args.host, *args.allow_host])
    http.add_sockets(sockets)
    await server.follow_nodes()
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    earlier = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        # In one write, so that a script that has seen one address finds them all.
        print(
            "\n".join(map(printable, [*notes, *_greeting(server)])) + "\n",
            end="",
            file=sys.stderr,
            flush=True,
        )
        while not stop.is_set():  # on Windows a signal does not wake the loop
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.5)
        http.stop()
        await http.close_all_connections()
        await server.shut_down()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


async def _bind_amqp(server: Server, args: argparse.Namespace) -> None:
    for index, port in enumerate(server.ports):
        number = args.port and args.port + index
        try:
            await port.bind(args.host, number)
        except (*_CANNOT_LISTEN, OverflowError) as error:
            raise _cannot_listen(args.host, number, error, "--port") from None


def _bind_http(args: argparse.Namespace, notes: list[str]) -> list[socket.socket]:
    chosen = args.management_port
    number = (args.port and MANAGEMENT_PORT) if chosen is None else chosen
    try:
        return bind_sockets(number, args.host)
    except _CANNOT_LISTEN as error:
        if chosen is not None:
            raise _cannot_listen(args.host, number, error, "--management-port") from None
    notes.append(f"warning: port {number} is taken, so the management API is on another")
    return bind_sockets(0, args.host)


def _cannot_listen(host: str, port: int, error: Exception, option: str) -> InputError:
    return InputError(
        f"cannot listen on {shown(host)}, port {port}: {error}. Choose another {option} or --host."
    )


def _greeting(server: Server) -> list[str]:
    clock = "a manual clock" if server.speed is None else f"speed {server.speed:g}"
    version, (first, *others) = server.broker.version, server.ports
    lines = [
        f"Simulating RabbitMQ {version} at {_url('amqp', *each)} with {clock}. Ctrl-C ends it."
        for each in first.addresses
    ]
    for number, port in enumerate(others, 2):
        lines += [f"Node {number} is at {_url('amqp', *each)}" for each in port.addresses]
    lines += [
        f"The report and the management API are at {_url('http', *each)}" for each in server.http_addresses
    ]
    if not all(ipaddress.ip_address(host).is_loopback for host, _ in first.addresses):
        lines.append("warning: other machines can reach these addresses, and every password is accepted")
    return lines


def _url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}/" if ":" in host else f"{scheme}://{host}:{port}/"
