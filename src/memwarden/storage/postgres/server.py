"""Connects to the primary that MEMWARDEN_DATABASE_URL names, and explains its errors."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.numeric import Int8BinaryDumper

from memwarden.model import limits
from memwarden.model.errors import IntegrityError, InvalidInput, MemwardenError, PolicyError, Unavailable
from memwarden.storage.network import is_local
from memwarden.storage.postgres.dialect import WHOLE_STORE

DIRECT_URL = "MEMWARDEN_DATABASE_DIRECT_URL"
NEEDS_DIRECT = (
    f"MEMWARDEN_DATABASE_URL leads to a pooler in transaction mode. Set {DIRECT_URL} to an address of PostgreSQL itself"
)
_DAMAGE = ("23", "42P01", "42703", "XX001", "XX002")  # a constraint, a missing table or column, corruption
_DURABLE = "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END"
SESSION_OPTIONS: dict[str, Any] = {"autocommit": True, "cursor_factory": psycopg.RawCursor, "prepare_threshold": None}
_PASSING = "memwarden"  # the name of any other session
_PROBES = 12  # a busy pooler can hand a client the same session again by chance
_ENCRYPTED = ("require", "verify-ca", "verify-full")


class Session(psycopg.Connection[Any]):
    is_pooled = False  # then each transaction may run on another of the server's sessions, and must leave nothing there


def literal(text: str) -> str:
    """Sessions have standard_conforming_strings on, and names hold no control character."""
    return "'" + text.replace("'", "''") + "'"


class Server:
    def __init__(self, url: str, minimum_tls: str | None) -> None:
        self.schema = os.environ.get("MEMWARDEN_DATABASE_SCHEMA") or "memwarden"
        if not re.fullmatch("[a-z_][a-z0-9_]{0,29}", self.schema):
            raise InvalidInput("MEMWARDEN_DATABASE_SCHEMA: expected up to 30 small letters, digits and underscores.")
        self.conninfo = self._conninfo(url, "MEMWARDEN_DATABASE_URL", minimum_tls)
        direct = os.environ.get(DIRECT_URL, "").strip()
        self._direct = self._conninfo(direct, DIRECT_URL, minimum_tls) if direct else None
        self.local_settings = self._settings(local=True)
        with self.transaction() as session:
            self.is_pooled, self.place = session.is_pooled, _place(session)
        if self.is_pooled and not self._direct and not _shares_sessions(self.conninfo):
            self._direct = self.conninfo
        # A pooler's sessions keep the name of a client that has left, so the direct one stands for the process.
        self.pool_name = _PASSING if self.is_pooled and self._direct else self.client_name

    def _conninfo(self, url: str, variable: str, minimum_tls: str | None) -> str:
        given, seconds = _parsed(url, variable), limits.SERVER_SECONDS
        patience = {"connect_timeout": seconds, "keepalives_idle": seconds, "tcp_user_timeout": seconds * 2_000}
        own = {"target_session_attrs": "read-write", "client_encoding": "UTF8", "application_name": _PASSING}
        return make_conninfo("", **patience | given | _in_transit(given, variable, minimum_tls) | own)

    @property
    def has_sessions(self) -> bool:
        return bool(self._direct) or not self.is_pooled

    @property
    def client_name(self) -> str:
        """Of the sessions by which a restore can tell that the store is open."""
        return f"memwarden {self.schema}"

    def lock_number(self, *name: str) -> int:
        digest = hashlib.sha256("\0".join((self.schema, *name)).encode()).digest()
        return int.from_bytes(digest[:7])

    def _settings(self, *, local: bool) -> str:
        settings = {
            "search_path": self.schema,
            "standard_conforming_strings": "on",
            "lock_timeout": f"{limits.SERVER_LOCK_SECONDS}s",
            "enable_seqscan": "off",  # every query has its index
            "plan_cache_mode": "auto",
            "jit": "off",
            # Or the locks of a host that has vanished would stop the others for two hours.
            "tcp_keepalives_idle": limits.SERVER_SECONDS,
            "tcp_keepalives_interval": limits.SERVER_SECONDS,
            "tcp_keepalives_count": 3,
            "tcp_user_timeout": f"{limits.SERVER_LOCK_SECONDS}s",
        }
        values = {name: f"'{value}'" for name, value in settings.items()} | {"synchronous_commit": _DURABLE}
        return "SELECT " + ", ".join(f"set_config('{name}', {value}, {local})" for name, value in values.items())

    def prepare(self, session: Session, *, direct: bool = False) -> None:
        session.adapters.register_dumper(int, Int8BinaryDumper)
        session.adapters.register_dumper(bool, Int8BinaryDumper)
        if not direct:  # a pooler greets its client with a process id of its own making
            session.is_pooled = session.execute("SELECT pg_backend_pid()").fetchone() != (session.info.backend_pid,)
        if not session.is_pooled:
            session.execute(self._settings(local=False))

    def connect(self, name: str = _PASSING) -> Session:
        """A session of the server's own, outside the pool. The caller has checked `has_sessions`."""
        session = Session.connect(self._direct or self.conninfo, application_name=name, **SESSION_OPTIONS)
        try:
            if self._direct and _is_shared(session, self._direct):
                raise InvalidInput(f"{DIRECT_URL}: leads to a pooler in transaction mode. Name PostgreSQL itself.")
            self.prepare(session, direct=True)
            if self._direct and _place(session) != self.place:
                raise InvalidInput(f"{DIRECT_URL}: leads to another database than MEMWARDEN_DATABASE_URL does.")
        except BaseException:
            session.close()
            raise
        return session

    @contextmanager
    def session(self) -> Iterator[Session]:
        """For work of several transactions that share settings. It sees every tenant."""
        if not self.has_sessions:
            raise Unavailable(f"{NEEDS_DIRECT}, to make, move or restore a store. Nothing was changed.")
        try:
            with self.connect() as session:
                session.execute(f"SET memwarden.scope = '{WHOLE_STORE}'")
                yield session
        except psycopg.Error as error:
            raise (explain(error, DIRECT_URL) if self._direct else explain(error)) from None

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """One transaction outside the pool, which a pooler can carry. It sees every tenant."""
        try:
            with closing(Session.connect(self.conninfo, **SESSION_OPTIONS)) as session:
                opened = session.execute(
                    f"BEGIN ISOLATION LEVEL READ COMMITTED; {self.local_settings}, pg_backend_pid(); "
                    f"SET LOCAL memwarden.scope = '{WHOLE_STORE}'; SET LOCAL idle_in_transaction_session_timeout = 0"
                )
                opened.nextset()
                session.is_pooled = opened.fetchall()[0][-1] != session.info.backend_pid
                try:
                    yield session
                finally:  # a pooler would drop the server's session if its client left in a transaction
                    if not session.closed:
                        session.execute("COMMIT")
        except psycopg.Error as error:
            raise explain(error) from None


def _is_shared(session: Session, conninfo: str) -> bool:
    """Does a pooler lend its server session to others between transactions? One in session mode does not."""
    ask = "SELECT pg_backend_pid()"
    if (first := session.execute(ask).fetchone()) == (session.info.backend_pid,):
        return False
    with Session.connect(conninfo, **SESSION_OPTIONS) as other:
        for _ in range(_PROBES):
            with other.transaction():
                if other.execute(ask).fetchone() == first or session.execute(ask).fetchone() != first:
                    return True
    return False


def _shares_sessions(conninfo: str) -> bool:
    try:
        with Session.connect(conninfo, **SESSION_OPTIONS) as session:
            return _is_shared(session, conninfo)
    except psycopg.Error as error:
        raise explain(error) from None


def _place(session: Session) -> tuple[int, str]:
    """The cluster and the database. Standbys share both, so a promotion is no move."""
    [place] = session.execute("SELECT system_identifier, current_database() FROM pg_control_system()")
    return place[0], place[1]


def _parsed(url: str, variable: str) -> dict[str, str]:
    """No message quotes it: after a bare @ or / in the password, the rest of that is taken for the host or the port."""
    with suppress(psycopg.Error, UnicodeError):
        given = {name: str(value) for name, value in conninfo_to_dict(url.strip()).items()}
        split_password = re.search("://[^?]*[@/][^?]*@", url) or re.search("[^,]@", given.get("host", ""))
        if not split_password and re.fullmatch("[0-9,]*", given.get("port", "")):
            return given
    raise InvalidInput(
        f"{variable}: expected postgresql://USER[:PASSWORD]@HOST[,HOST]/DATABASE. In a password, write "
        "@ as %40, / as %2F and % as %25."
    )


def _in_transit(given: dict[str, str], variable: str, minimum_tls: str | None) -> dict[str, str]:
    named = [given.get(name) or os.environ.get(f"PG{name.upper()}", "") for name in ("host", "hostaddr", "service")]
    hosts = [host for listed in named for host in listed.split(",") if host]
    if minimum_tls is None:
        return {}
    own = given.get("ssl_min_protocol_version") or os.environ.get("PGSSLMINPROTOCOLVERSION", "")
    least = {"ssl_min_protocol_version": max(minimum_tls.replace("TLS", "TLSv"), own, key=str.lower)}
    if all(host.startswith(("/", "@")) or is_local(host) for host in hosts):
        return least
    mode = given.get("sslmode") or os.environ.get("PGSSLMODE") or "verify-full"
    if mode not in _ENCRYPTED:
        raise PolicyError(f"The policy requires encryption in transit. Give {variable} sslmode=verify-full.")
    return least | {"sslmode": mode}


def explain(error: psycopg.Error, variable: str = "MEMWARDEN_DATABASE_URL") -> MemwardenError:
    """Translate a driver's error. Only its first line is kept, as the rest may quote a row."""
    cause = (error.diag.message_primary or str(error) or type(error).__name__).splitlines()[0]
    if (error.sqlstate or "").startswith(_DAMAGE):
        return IntegrityError(f"The database is damaged, or was edited ({cause}). Run `memwarden restore`.")
    if error.sqlstate is None and "certificate" in cause:
        return Unavailable(f"TLS to PostgreSQL failed ({cause}). Check the host and sslrootcert in {variable}.")
    return Unavailable(f"PostgreSQL cannot be used ({cause}). Check the server and {variable}.")
