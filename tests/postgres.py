"""A real PostgreSQL of our own, on a socket in a private folder."""

import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from glob import glob
from itertools import count
from pathlib import Path

import psycopg

_SETTINGS = ("listen_addresses=", "shared_buffers=32MB", "max_connections=200", "deadlock_timeout=100ms")
# A transaction that asks for synchronous_commit waits for a standby that never comes: committed, and not yet answered.
_SETTINGS += ("synchronous_commit=local", "synchronous_standby_names=absent")
_USER = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root


def programs():
    """The folder that holds `initdb`, if there is one."""
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def run_sql(store, sql):
    """Behind the Host's back, on either kind of store."""
    if str(store).startswith("postgresql:"):
        connection = psycopg.connect(store, autocommit=True)
    else:
        connection = sqlite3.connect(store, isolation_level=None)
    with closing(connection):
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


class Cluster:
    """A server that a test can stop, pause and put a pooler before. Only its own processes are ever signalled."""

    def __init__(self, folder, durable):
        self._folder = folder
        self._durable = durable
        self._names = count()
        self._server = None

    def url(self, database="postgres", port=5432):
        return f"postgresql://plugscope@/{database}?host={self._folder}&port={port}"

    def new_store(self):
        """The URL of an empty schema, which is many times quicker to make than a database."""
        name = f"store_{next(self._names)}"
        run_sql(self.url(), f"CREATE SCHEMA {name}")
        return f"{self.url()}&options=-csearch_path%3D{name}"

    def cut_connections(self):
        """End every worker's connections, and say how many there were."""
        ours = "FROM pg_stat_activity WHERE application_name LIKE 'plugscope%'"
        return len(run_sql(self.url(), f"SELECT pg_terminate_backend(pid) {ours}"))

    def start(self):
        settings = (*_SETTINGS, f"fsync={self._durable}", f"unix_socket_directories={self._folder}")
        self._server = self._serve([programs() / "postgres", "-D", "data", *(f"--{each}" for each in settings)], 5432)

    def stop(self, *, crash=False):
        self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._server.wait()

    @contextmanager
    def paused(self):
        """A block in which the server keeps its connections, and answers nothing."""

        def tell(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        pids = [self._server.pid]
        try:
            with psycopg.connect(self.url(), autocommit=True) as last:
                tell(signal.SIGSTOP)
                pids += [pid for (pid,) in last.execute("SELECT pid FROM pg_stat_activity")]
            tell(signal.SIGSTOP)
            yield
        finally:
            tell(signal.SIGCONT)

    @contextmanager
    def pooled(self):
        """The URL of an empty schema, behind a PgBouncer in transaction mode."""
        [(schema,)] = run_sql(self.new_store(), "SELECT current_schema")
        server = f"host={self._folder} dbname=postgres user=plugscope connect_query='SET search_path = {schema}'"
        settings = f"unix_socket_dir={self._folder} listen_port=6432 auth_type=any pool_mode=transaction"
        settings += " default_pool_size=10 server_round_robin=1 server_login_retry=1"
        Path(self._folder, "pooler.ini").write_text(
            "\n".join(["[databases]", f"postgres = {server}", "[pgbouncer]", *settings.split()])
        )
        with self._serve([pgbouncer(), "pooler.ini"], 6432) as pooler:
            try:
                yield self.url(port=6432)
            finally:
                pooler.kill()

    def _serve(self, command, port):
        with open(f"{self._folder}/log", "a") as log:
            server = subprocess.Popen(command, stderr=log, **_options(self._folder))
        deadline = time.monotonic() + 60
        while psycopg.pq.PGconn.ping(self.url(port=port).encode()) != psycopg.pq.Ping.OK:
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                raise AssertionError(Path(log.name).read_text())
            time.sleep(0.02)
        return server


def _options(folder):
    return {"cwd": folder, "stdout": subprocess.DEVNULL, "env": {**os.environ, "LC_ALL": "C"}, **_USER}


@contextmanager
def cluster(*, durable=False):
    with tempfile.TemporaryDirectory(prefix="plugscope-pg-", dir="/tmp") as folder:  # a socket's path must be short
        if _USER:
            shutil.chown(folder, **_USER)
        # In English order, as most databases are, so that a query which depends on the collation fails here.
        locale = ["--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en"]
        initdb = [programs() / "initdb", "data", "--username=plugscope", "--auth=trust", "--no-sync", *locale]
        subprocess.run(initdb, check=True, **_options(folder))
        started = Cluster(folder, durable)
        started.start()
        try:
            yield started
        finally:
            started.stop(crash=True)
