"""Graceful shutdown on SIGINT, SIGTERM and SIGHUP: the command rolls back, and leaves the index as one file."""

import atexit
import os
import signal
import socket
import sys
import threading
import time

_GRACE_PERIOD_SECONDS = 1.0
_WRITER_GRACE_PERIOD_SECONDS = 10.0  # longer, since a writer that exits abruptly leaves its WAL file
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class ShutdownHandler:
    """Raises KeyboardInterrupt for the first stop signal, and exits at once for a later one."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._signal_time = 0.0
        self._is_command_running = True

    def install(self) -> None:
        """Handle each stop signal that the parent process did not ignore, and start the watchdog thread."""
        for signal_number in _STOP_SIGNALS:
            if signal.getsignal(signal_number) is not signal.SIG_IGN:
                signal.signal(signal_number, self._handle_signal)
        receiver, sender = socket.socketpair()
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.detach())
        threading.Thread(target=self._run_watchdog, args=[receiver], daemon=True).start()

    def finish_command(self) -> None:
        """Stop interrupting. After SIGTERM or SIGHUP, make the process end by that signal, as its sender expects."""
        self._is_command_running = False
        if self.signal_number and hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
        if self.signal_number and self.signal_number != signal.SIGINT:
            atexit.register(_exit_with_signal, self.signal_number)

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        if self.signal_number:
            # Launchers such as `timeout` send one signal twice in quick succession.
            if time.monotonic() - self._signal_time > _GRACE_PERIOD_SECONDS:
                _exit_with_signal(signal_number)
            return
        self.signal_number, self._signal_time = signal_number, time.monotonic()
        if self._is_command_running:
            # Python discards an exception that is raised inside a finaliser or a C callback, so repeat it.
            if hasattr(signal, "setitimer"):
                signal.signal(signal.SIGALRM, self._reraise_interrupt)
                signal.setitimer(signal.ITIMER_REAL, _GRACE_PERIOD_SECONDS / 4, _GRACE_PERIOD_SECONDS / 4)
            raise KeyboardInterrupt

    def _reraise_interrupt(self, *_: object) -> None:
        """Raise KeyboardInterrupt again, unless the command has ended or is already unwinding."""
        if self._is_command_running and sys.exception() is None:
            raise KeyboardInterrupt

    def _run_watchdog(self, receiver: socket.socket) -> None:
        """Exit if one native call keeps Python from handling a signal from `receiver` for the whole grace period."""
        while signal.getsignal(signal_number := receiver.recv(1)[0]) != self._handle_signal:
            pass  # uvicorn installs its own handlers while it serves
        time.sleep(_GRACE_PERIOD_SECONDS)
        if self.signal_number is None:
            from sdrindex.store.connection_pool import pool

            time.sleep(_WRITER_GRACE_PERIOD_SECONDS * pool.has_open_writer())
            if self.signal_number is None:
                os._exit(128 + signal_number)


def _exit_with_signal(signal_number: int) -> None:
    """End the process by the default action of `signal_number`."""
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
