"""Host checks, request limits and start-up errors of the server."""

import asyncio
import http.client
import mimetypes
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sdrindex.web import middleware
from sdrindex.web.app import create_app
from sdrindex.web.middleware import MAX_BODY_BYTES, HostAllowlist
from sdrindex.web.server import MAX_HEADER_BYTES

JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/api/status", "/openapi.json"])
def test_a_foreign_host_is_rejected(api, path):
    assert api.get(path, headers={"Host": "localhost:8000"}).status_code == 200
    response = api.get(path, headers={"Host": "foreign.example"})
    assert response.status_code == 400 and "--allow-host" in response.json()["error"]


@pytest.mark.parametrize(
    ("host", "header", "allowed"),
    [
        ("127.0.0.1", "LOCALHOST.:80", True),
        ("127.0.0.1", "[::1]:8000", True),
        ("127.0.0.1", "192.0.2.7", False),
        ("127.0.0.1", "127.0.0.1.foreign.example", False),
        ("127.0.0.1", "localhost:80@foreign.example", False),
        ("127.0.0.1", "", False),
        ("192.0.2.7", "192.0.2.7:8000", True),
        ("2001:DB8:0::7", "[2001:db8::7]:8000", True),
        ("box.example", "box.example:8000", True),
        ("0.0.0.0", "192.0.2.7:8000", True),
        ("0.0.0.0", socket.gethostname(), True),
        ("0.0.0.0", "foreign.example", False),
        ("::", "[2001:db8::7]", True),
        ("::", "foreign.example", False),
    ],
)
def test_the_allowed_hosts_follow_the_listening_address(host, header, allowed):
    assert HostAllowlist(host).is_allowed(header.encode()) == allowed


def test_ipv6_and_a_proxys_name_are_served_until_ctrl_c(serve, sample_db):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        host = "::1"
    except OSError:
        host = "localhost"
    api = serve(sample_db, "--host", host, "--allow-host", "Words.example")
    assert api.get("/").status_code == 200
    assert api.get("/", headers={"Host": "words.example"}).status_code == 200
    api.process.send_signal(signal.SIGINT)
    assert api.process.wait(20) == 0


def test_an_oversized_body_is_rejected_before_it_is_sent(api):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=20)
    connection.request("POST", "/api/search", headers=JSON_HEADERS | {"Content-Length": str(MAX_BODY_BYTES + 1)})
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize(("padding", "status"), [(MAX_BODY_BYTES - 100, 200), (MAX_BODY_BYTES, 413)])
def test_a_chunked_body_meets_the_same_limit(api, padding, status):
    chunks = iter([b'{"text": ', b" " * padding, b'"jaguar"}'])
    response = api.post("/api/search", content=chunks, headers=JSON_HEADERS)
    assert response.status_code == status and (status == 200 or "shorter" in response.json()["error"])


def test_a_body_that_stalls_is_rejected(sample, monkeypatch):
    async def stream_incomplete_body():
        yield b'{"text": '
        await asyncio.Event().wait()

    async def send_request():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(sample))) as api:
            return await api.post("http://localhost/api/search", content=stream_incomplete_body(), headers=JSON_HEADERS)

    monkeypatch.setattr(middleware, "BODY_TIMEOUT_SECONDS", 0.05)
    response = asyncio.run(send_request())
    assert response.status_code == 408 and "send it again" in response.json()["error"]


def test_headers_that_never_end_are_rejected(api):
    with socket.create_connection((api.base_url.host, api.base_url.port), 20) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: ".ljust(MAX_HEADER_BYTES + 1, b"x"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_an_overlong_or_deeply_nested_query_is_rejected(api):
    assert api.get("/api/similar", params={"q": "x" * 20_000}).status_code == 414
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=20)
    connection.request("GET", "/api/similar?q=" + "x" * 70_000)
    assert connection.getresponse().status == 414
    nested = api.get("/api/similar", params={"q": "(" * 2_000 + "jaguar" + ")" * 2_000})
    assert nested.status_code == 400 and "parentheses" in nested.json()["error"]


@pytest.mark.parametrize("body", [b"[" * 100_000, b'{"text": "\\ud800"}', b'{"\\ud800": 1}', b"\xff", b"", b"null"])
def test_a_malformed_body_is_rejected(api, body):
    response = api.post("/api/search", content=body, headers=JSON_HEADERS)
    assert response.status_code in (400, 422) and response.json()["error"]


def test_only_the_page_and_the_api_are_served(api):
    assert "default-src 'none'" in api.get("/").headers["Content-Security-Policy"]
    for path in ("/docs", "/redoc", "/static/%2e%2e/app.py", "/static/%00"):
        assert api.get(path).status_code == 404, path


def test_a_port_in_use_gets_one_line_with_the_fix(api, cli, sample_db):
    [line] = cli("serve", "--db", sample_db, "--port", api.base_url.port, code=1).stderr.splitlines()
    assert "is in use" in line and "--port" in line


def test_a_missing_index_gets_one_line_with_the_fix(cli):
    [line] = cli("serve", "--port", 0, code=1).stderr.splitlines()
    assert "sdrindex ingest" in line


def test_a_missing_extra_gets_one_line_with_the_fix(sample_db):
    program = "import sys; sys.modules['fastapi'] = None; from sdrindex.cli.main import run; run()"
    result = subprocess.run([sys.executable, "-c", program, "serve", "--db", sample_db], capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "[web]" in line


def test_scripts_keep_their_media_type_whatever_the_system_says(sample, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")

    async def get_script():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(sample))) as client:
            return await client.get("http://localhost/static/main.js")

    with ThreadPoolExecutor(1) as executor:  # the browser tests keep an event loop on the main thread
        assert executor.submit(asyncio.run, get_script()).result().headers["Content-Type"].startswith("text/javascript")
