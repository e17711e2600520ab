"""Opening the listening socket, and running the application on it with uvicorn."""

import errno
import ipaddress
import os
import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from sdrindex.errors import SettingsError, format_parameter

MAX_HEADER_BYTES = 128 << 10
_SHUTDOWN_TIMEOUT_SECONDS = 3


def open_listener(host: str, port: int) -> socket.socket:
    """Open a listening TCP socket on `host` and `port`, where 0 is any free port. Raise SettingsError on failure."""
    host_option, port_option = format_parameter("host"), format_parameter("port")
    try:
        # `min` prefers a name's IPv4 address, which every client can reach.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        is_dual_stack = address[0] == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(address, family=family, dualstack_ipv6=is_dual_stack)
    except socket.gaierror, UnicodeError:
        raise SettingsError(f"{host_option} {host!r} is no known name or address: leave it out for 127.0.0.1") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            fix = f"stop what is using it, or choose another with {port_option} (0 takes a free one)"
            raise SettingsError(f"port {port} is in use: {fix}") from None
        is_denied = error.errno == errno.EACCES
        fix = f"choose a {port_option} above 1023" if is_denied else f"give {host_option} an address of this machine"
        raise SettingsError(f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}; {fix}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_server_url(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if host == "0.0.0.0" else "::1" if host == "::" else host
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def is_loopback(listener: socket.socket) -> bool:
    """Test whether `listener` accepts connections only from this machine."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` on `listener` until SIGINT, SIGTERM or SIGHUP. Call it on the main thread."""
    config = uvicorn.Config(
        app,
        http="h11",  # httptools would buffer a request line or headers of any length
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))  # uvicorn then exits gracefully
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
