"""ClickHouse's HTTP interface on loopback, in front of the real engine, which as a library cannot listen.

It only passes requests on. It checks no login, and sends each answer whole.
"""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import chdb

INSERT = re.compile(r"(?P<into>\s*INSERT\s.*\s)FORMAT\s+(?P<format>\w+)\s*", re.IGNORECASE | re.DOTALL)
# The parameters that the HTTP interface reads itself. All others are settings.
OWN_PARAMETERS = {"query", "database", "default_format", "wait_end_of_query", "user", "password"}

Settings = tuple[tuple[str, str], ...]


def quoted(text: str, mark: str = "'") -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


class Engine:
    def __init__(self, path: str) -> None:
        self.path = path
        # The engine runs for as long as it has a session.
        self.first = chdb.connect(path)
        self.lock = threading.Lock()
        self.idle: defaultdict[Settings, list[Any]] = defaultdict(list)

    @contextmanager
    def session(self, settings: Settings) -> Iterator[Any]:
        with self.lock:
            idle = self.idle[settings]
            session = idle.pop() if idle else None
        if session is None:
            session = chdb.connect(self.path)
            if settings:
                session.query("SET " + ", ".join(f"{quoted(name, '`')} = {quoted(value)}" for name, value in settings))
        try:
            yield session
        finally:
            with self.lock:
                idle.append(session)

    def answer(self, parameters: dict[str, str], body: bytes, encoding: str) -> bytes:
        settings = tuple(sorted(item for item in parameters.items() if item[0] not in OWN_PARAMETERS))
        query = parameters.get("query", "")
        with self.session(settings) as session:
            session.query("USE " + quoted(parameters.get("database", "default"), "`"))
            if not (insert := INSERT.fullmatch(query)):
                result = session.query(query + body.decode(), parameters.get("default_format", "TabSeparated"))
                return bytes(result.bytes())
            # The library's own call for inserts loses their errors.
            with open(os.memfd_create("rows"), "wb") as rows:
                rows.write(body)
                rows.flush()
                source = f"FROM INFILE '/proc/self/fd/{rows.fileno()}' COMPRESSION {quoted(encoding)}"
                session.query(f"{insert['into']}{source} FORMAT {insert['format']}")
                return b""


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    engine: Engine


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        try:
            answer = self.server.engine.answer(parameters, body, self.headers.get("Content-Encoding", "none"))
            self.send_response(200)
        except RuntimeError as error:
            answer = f"{error}\n".encode()
            self.send_response(500)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


def main() -> None:
    path, port = sys.argv[1:]
    server = Server(("127.0.0.1", int(port)), Handler)
    server.engine = Engine(path)
    print("Ready for connections", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
