"""A server leaves the index as one file, whichever signal stops it."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_busy_server_that_saw_an_ingest_leaves_no_wal(serve, index, signal_number):
    api = serve(index.path)

    def poll_server():
        with suppress(httpx.TransportError):
            while True:
                api.get("/api/similar?q=jaguar")

    assert api.get("/api/similar?q=jaguar").status_code == 200
    with ThreadPoolExecutor(1) as pool:
        pool.submit(poll_server)
        try:
            assert index.add(["An otter swims."]).added == 1
            index.close()
        finally:
            api.process.send_signal(signal_number)
        assert api.process.wait(60) == (0 if signal_number == signal.SIGINT else -signal.SIGTERM)
    assert [path.name for path in index.path.parent.glob(f"{index.path.name}*")] == [index.path.name]
