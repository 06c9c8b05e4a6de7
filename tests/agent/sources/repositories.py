"""Real git repositories, and a loopback server."""

import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import write


def git(folder, *args, check=True):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always")
    done = subprocess.run(["git", *identity, *args], cwd=folder, capture_output=True, text=True, check=check)
    return done.stdout.strip()


def commit(folder, files):
    for name, text in files.items():
        write(folder / name, text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def repository(folder, files=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--initial-branch=main", "--template=")
    commit(folder, files or {"a.txt": "one\ntwo\n"})
    return folder


def tripwire(folder):
    """(a program that passes its input through, the file that it leaves if it is ever run)"""
    program = write(folder / "tripwire", f"#!/bin/sh\ntouch '{folder}/tripped'\nexec cat\n")
    program.chmod(0o755)
    return program, folder / "tripped"


@contextmanager
def serving(answer):
    """Gives `127.0.0.1:port`. `answer(request, body)` returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *args: None  # clients that hang up are part of the tests
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
