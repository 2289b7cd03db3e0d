"""A real PostgreSQL server on loopback, without Docker."""

import os
import pwd
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy

from tests.services.host import find_program, free_ports


def find_binaries():
    """The folder of initdb and pg_ctl. Debian keeps them off the PATH."""
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(debian, key=lambda folder: -float(folder.parent.name))
    search_path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, newest_first)])
    return Path(find_program("initdb", "the PostgreSQL server", search_path)).resolve().parent


class Postgres:
    """A throwaway server. Its port and data outlast a restart; leaving `with` removes them."""

    def __init__(self, durable=False):
        self._fsync = "on" if durable else "off"
        self._binaries = find_binaries()
        (self.port,) = free_ports(1)
        self.url = f"postgresql://sapma@127.0.0.1:{self.port}/postgres"
        # Not under pytest's folder, which the server's account may be unable to enter.
        self.folder = Path(tempfile.mkdtemp(prefix="sapma-postgres-"))
        self._data = self.folder / "data"
        self._log_file = self.folder / "server.log"
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self._data / "postmaster.pid").exists():
            self.stop(mode="immediate")
        shutil.rmtree(self.folder)

    def start(self):
        if not self._data.exists():
            self._run("initdb", "-Usapma", "-Atrust", "-EUTF8", "--no-locale", "--no-sync")
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", self._log_file, "-o", options)

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self):
        self.stop()
        self.start()

    def _run(self, program, *arguments):
        command = [self._binaries / program, "-D", self._data, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, **self._account
        )
        if done.returncode:
            log = self._log_file.read_text()[-2000:] if self._log_file.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stderr}{log}")


@contextmanager
def empty_database(server_url):
    """The URL of a new database on that server, dropped afterwards."""
    server = sqlalchemy.make_url(server_url)
    name = f"sapma_test_{uuid.uuid4().hex[:12]}"
    engine = sqlalchemy.create_engine(
        server.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",
        poolclass=sqlalchemy.NullPool,
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"create database {name}")
    try:
        url = server.set(drivername="postgresql", database=name)
        yield url.render_as_string(hide_password=False)
    finally:
        with engine.connect() as connection:
            connection.exec_driver_sql(f"drop database {name} with (force)")
