"""Real PostgreSQL, Vault and MinIO, on loopback. Each is found on PATH, or its tests are skipped."""

import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

# PostgreSQL refuses to run as root.
_AS = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
_QUIET = {"CHECKPOINT_DISABLE": "1", "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}


def program(name):
    found = shutil.which(name)
    if not found:
        pytest.skip(f"needs {name} on PATH; .ci/install-tools installs it")
    return Path(found).resolve()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(attempt, *errors, seconds=60):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := attempt():
                return result
            assert time.monotonic() < deadline, "it never came true"
        except errors:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def quick_disk():
    """Memory, if there is plenty: each test makes a store, and so syncs dozens of files."""
    memory = Path("/dev/shm")
    return memory if memory.is_dir() and shutil.disk_usage(memory).free > 4 << 30 else None


class Server:
    process = None

    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="memwarden-server-", dir=quick_disk())), free_port()
        self.log = self.folder / "log"

    def spawn(self, *command, **options):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, **options)

    def stop(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    """Its role `memwarden` owns the database `memory`, and is no superuser."""

    def __init__(self, *settings):
        self.programs = program("initdb").parent
        super().__init__()
        if _AS:
            shutil.chown(self.folder, "nobody")
        self.data, self.settings = self.folder / "data", settings

    def _run(self, name, *arguments):
        done = subprocess.run([self.programs / name, *arguments], capture_output=True, cwd=self.folder, **_AS)
        assert done.returncode == 0, done.stderr

    def create_empty(self):
        self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", self.data)
        self.start()
        return self

    def create(self):
        self.create_empty()
        self.sql("CREATE ROLE memwarden LOGIN IN ROLE pg_read_all_stats", database="postgres")
        self.sql("CREATE DATABASE memory OWNER memwarden", database="postgres")
        return self

    def follow(self, name, *upstreams):
        self._run("pg_basebackup", "--no-sync", "-c", "fast", "-d", upstreams[0].url("postgres"), "-D", self.data)
        (self.data / "standby.signal").touch()
        upstream = f"{url_of(*upstreams, user='postgres')}?application_name={name}&target_session_attrs=primary"
        self.settings += (f"primary_conninfo={upstream}", "wal_retrieve_retry_interval=200ms")
        self.start()
        return self

    def start(self):
        import psycopg

        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "wal_keep_size=64MB")
        # Each test leaves a schema for autovacuum to visit, and opens sessions whose cost grows with the buffers.
        settings += ("autovacuum=off", "shared_buffers=16MB", *self.settings)
        options = [part for setting in settings for part in ("-c", setting)]
        self.spawn(self.programs / "postgres", "-D", self.data, "-p", str(self.port), *options, **_AS)
        eventually(lambda: self.sql("SELECT 1", database="postgres"), psycopg.OperationalError)

    def stop(self, how=signal.SIGQUIT):
        """As a crash: nothing is flushed."""
        super().stop(how)

    def url(self, user="memwarden"):
        return url_of(self, user=user)

    def sql(self, statement, *arguments, **options):
        return run_sql(self.url(), statement, arguments, **options)

    def promote(self):
        """Not by a query, which the replay may cancel."""
        self._run("pg_ctl", "promote", "-D", self.data)

    def await_standbys(self, count):
        eventually(lambda: len(self.sql("SELECT 1 FROM pg_stat_replication WHERE replay_lsn IS NOT NULL")) == count)

    def files_of(self, schema):
        """What is on disk of a schema's tables and indexes, and the log file that is being written."""
        self.sql("CHECKPOINT")
        tables = "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relnamespace = $1::regnamespace"
        paths = self.sql(f"{tables} UNION SELECT 'pg_wal/' || pg_walfile_name(pg_current_wal_lsn())", schema)
        return {self.data / path: (self.data / path).read_bytes() for (path,) in paths if path}

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        eventually(lambda: self.sql(f"SHOW {name}") == [(value,)])


def run_sql(url, statement, arguments, *, database="memory", user="postgres", schema="memwarden"):
    import psycopg

    options = {"dbname": database, "user": user, "options": f"-c search_path={schema} -c synchronous_commit=local"}
    with psycopg.connect(url, autocommit=True, cursor_factory=psycopg.RawCursor, **options) as session:
        rows = session.execute(statement, arguments or None)
        return rows.fetchall() if rows.description else []


def url_of(*servers, user="memwarden"):
    return f"postgresql://{user}@{','.join(f'127.0.0.1:{server.port}' for server in servers)}/memory"


@contextmanager
def cluster():
    """A primary and two standbys, of which one is synchronous. The second follows the first if that is promoted."""
    with closing(Postgres()) as primary, closing(Postgres()) as first, closing(Postgres()) as second:
        primary.create().set("synchronous_standby_names", "FIRST 1 (one, two)")
        first.follow("one", primary)
        second.follow("two", primary, first)
        primary.await_standbys(2)
        yield primary, first, second


class PgBouncer(Server):
    """By default in transaction mode, with fewer server connections than clients, and no prepared statements."""

    def __init__(self, upstream, size=3, mode="transaction"):
        pgbouncer = program("pgbouncer")
        super().__init__()
        if _AS:
            shutil.chown(self.folder, "nobody")
        (self.folder / "users").write_text('"memwarden" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\nmemory = host=127.0.0.1 port={upstream.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users\npool_mode = {mode}\ndefault_pool_size = {size}\n"
        )
        self.spawn(pgbouncer, "pgbouncer.ini", **_AS)
        eventually(lambda: socket.create_connection(("127.0.0.1", self.port)).close() or True, OSError)

    def url(self):
        return url_of(self)


class Relay:
    """Stands before a PostgreSQL server, and keeps what clients send in each round trip."""

    def __init__(self, upstream):
        self._upstream, self._listener = upstream.port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.trips = []  # the bytes of each
        self.latency = 0  # in seconds, added to each
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self):
        return f"{url_of(self)}?sslmode=disable"

    @contextmanager
    def counting(self):
        """Gives a list that has the block's round trips once the block has ended."""
        start, trips = len(self.trips), []
        yield trips
        trips += self.trips[start:]

    def _accept(self):
        with suppress(OSError):  # closed
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._upstream))
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._requests, args=(client, server), daemon=True).start()
                threading.Thread(target=self._answers, args=(server, client), daemon=True).start()

    def _requests(self, client, server):
        """A client waits after a Sync or a simple query. Its first message has no type."""
        with suppress(OSError), client, client.makefile("rb") as messages:
            head, sent, passed_on = messages.read(4), bytearray(), 0
            while len(head) >= 4:
                sent += head + messages.read(int.from_bytes(head[-4:]) - 4)
                if waits := head[:1] in b"SQ":
                    self.trips.append(bytes(sent))
                    time.sleep(self.latency)
                if head[:1] not in b"PBDEH":  # a pipeline's messages arrive together, as over a network
                    server.sendall(sent[passed_on:])
                    sent, passed_on = (bytearray(), 0) if waits else (sent, len(sent))
                head = messages.read(5)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _answers(self, server, client):
        with suppress(OSError), server:
            while data := server.recv(1 << 16):
                client.sendall(data)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class Vault(Server):
    """Its token has only the rights that docs/servers.md lists."""

    def __init__(self):
        import hvac

        vault = program("vault")
        super().__init__()
        self.address = f"http://127.0.0.1:{self.port}"
        options = ("-dev-no-store-token", "-dev-root-token-id=root", f"-dev-listen-address=127.0.0.1:{self.port}")
        self.spawn(vault, "server", "-dev", *options, env=_QUIET | {"HOME": str(self.folder), "PATH": os.defpath})
        self._unseal_key = eventually(lambda: re.search(r"Unseal Key: (\S+)", self.log.read_text()))[1]
        self.root = hvac.Client(self.address, token="root")
        self.root.sys.enable_secrets_engine("transit")
        manual = (Path(__file__).parents[1] / "docs/servers.md").read_text(encoding="utf-8")
        self.root.sys.create_or_update_policy("memwarden", re.search("```hcl\n(.*?)```", manual, re.DOTALL)[1])
        token = self.root.auth.token.create(policies=["memwarden"])["auth"]["client_token"]
        self.environment = {
            "MEMWARDEN_VAULT_ADDR": self.address,
            "MEMWARDEN_VAULT_TOKEN": token,
            "MEMWARDEN_ENVIRONMENT": "production",
        }

    def unseal(self):
        self.root.sys.submit_unseal_key(self._unseal_key)


class MinIO(Server):
    def __init__(self):
        import boto3

        self.minio = program("minio")
        super().__init__()
        self.environment = {
            "MEMWARDEN_S3_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "dummy-user",
            "AWS_SECRET_ACCESS_KEY": "dummy-password",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        keys = {"aws_access_key_id": "dummy-user", "aws_secret_access_key": "dummy-password"}
        self.s3 = boto3.client("s3", "us-east-1", endpoint_url=self.environment["MEMWARDEN_S3_ENDPOINT"], **keys)
        self.start()
        self.s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
        self.s3.create_bucket(Bucket="plain")

    def start(self):
        keys = {"MINIO_ROOT_USER": "dummy-user", "MINIO_ROOT_PASSWORD": "dummy-password", "HOME": str(self.folder)}
        address = ("--address", f"127.0.0.1:{self.port}")
        self.spawn(self.minio, "server", self.folder / "data", "--quiet", *address, env=_QUIET | keys)
        ready = f"http://127.0.0.1:{self.port}/minio/health/cluster"
        eventually(lambda: urllib.request.urlopen(ready, timeout=5).close() or True, OSError)

    def places(self):
        prefix = uuid.uuid4().hex
        return self.environment | {
            "MEMWARDEN_BACKUP_DIR": f"s3://locked/{prefix}",
            "MEMWARDEN_KEYRING_DIR": f"s3://plain/{prefix}/keys",
            "MEMWARDEN_ARCHIVE_DIR": f"s3://plain/{prefix}/archive",
        }


def schema_of(project):
    return f"s{hashlib.sha256(bytes(Path(project).resolve())).hexdigest()[:20]}"


def give_each_project_a_schema(patch):
    """A test may have several stores at once, and the environment can name only one."""
    from memwarden.storage.postgres.backend import PostgresBackend

    def in_own_schema(site, project, *arguments, real=PostgresBackend.__init__):
        with mock.patch.dict(os.environ, MEMWARDEN_DATABASE_SCHEMA=schema_of(project)):
            real(site, project, *arguments)

    patch(PostgresBackend, "__init__", in_own_schema)
