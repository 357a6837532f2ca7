"""Work for other processes, which can be killed just before any step that changes the disk."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys

import servers
from selection import by_run
from support import AGENT, ON_POSTGRES, embed_deferred, files_under, open_store, run

from memwarden import Principal
from memwarden.operations.admin.scheduler import Scheduler
from memwarden.storage import schema
from memwarden.storage.tenant import TenantDb

# A server process has the imports done, and none of the test run's threads.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "memwarden.api.store",
        "memwarden.interfaces.cli.commands",
        "memwarden.operations.admin.init",
        "memwarden.operations.admin.tokens",
        "memwarden.operations.backup.restore",
        "pytest",
        "typer._adapters",
        "typer.testing",
        "memwarden.storage.postgres.backend",
    ]
)

_DISK_CALLS = ("fsync", "link", "replace", "rename", "unlink", "mkdir")


def _die_before(fatal_step):
    steps = itertools.count(1)

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function):
        return lambda *arguments, **options: (step(), function(*arguments, **options))[1]

    def connect(*arguments, real=sqlite3.connect, **options):
        connection = real(*arguments, **options)
        connection.set_trace_callback(lambda text: text.startswith(("COMMIT", "BEGIN IMMEDIATE", "ALTER")) and step())
        return connection

    for name in _DISK_CALLS:
        setattr(os, name, counted(getattr(os, name)))
    sqlite3.connect = connect
    if os.environ.get(ON_POSTGRES):
        from memwarden.storage.postgres.connection import PostgresConnection

        def send(transaction, *arguments, real=PostgresConnection.send, **options):
            texts = [queued.statement.text for queued in transaction._queue]
            if any(b"READ COMMITTED" in text for text in texts):
                transaction.writes = True
            if hasattr(transaction, "writes") and any(text.startswith((b"BEGIN", b"COMMIT")) for text in texts):
                step()
            real(transaction, *arguments, **options)

        PostgresConnection.send = send


def _main(environment, fatal_step, work, arguments):
    os.environ.clear()
    os.environ.update(environment)
    if os.environ.get(ON_POSTGRES):
        servers.give_each_project_a_schema(setattr)
    if fatal_step:
        _die_before(fatal_step)
    work(*arguments)


def start(work, *arguments, fatal_step=None):
    process = context.Process(target=_main, args=(dict(os.environ), fatal_step, work, arguments))
    process.start()
    return process


def exit_code(process):
    process.join(120)
    if process.is_alive():
        process.kill()
        raise TimeoutError
    return process.exitcode


def crashes(prepare, work, every=1):
    """Yields what `prepare(step)` returned, after `work` was killed at that step; the last run is not killed.

    Without --long, only one step in `every` is tried, and fewer on PostgreSQL, where each costs a new schema.
    """
    sampled = (3, 7 + 4 * (every - 1)) if os.environ.get(ON_POSTGRES) else (1, every)
    for step in itertools.count(*by_run(quick=sampled, full=sampled, long=(1, 1))):
        arguments = prepare(step)
        code = exit_code(start(work, *arguments, fatal_step=step))
        assert code in (0, -signal.SIGKILL)
        yield arguments
        if code == 0:
            assert step > 3, "nothing was interrupted"
            return


def command(project, *arguments):
    run(project, *arguments)


def forget(project, entry_id):
    with open_store(project) as store:
        store.memory(AGENT).forget(entry_id, reason="asked")


def stall(project, work, tenant, reached, release):
    """Erases dana or writes about her, and waits with all of that sent to the server but the last steps."""

    def save(db, real=TenantDb.save):
        if db.tenant == tenant:
            db.connection.send()
            reached.set()
            assert release.wait(100)
        real(db)

    Scheduler.run_jobs = lambda scheduler, stop: None
    with open_store(project) as store:
        TenantDb.save = save
        if work == "erase":
            store.privacy(Principal("officer", roles=["privacy-officer"], tenant=tenant)).erase("dana", reason="Asked.")
        else:
            store.memory(Principal("agent", roles=["runtime"], tenant=tenant)).remember("Tea.", subject="dana")


def write_batch(project):
    with open_store(project) as store:
        store.memory(AGENT).remember_many([{"text": f"row {n}", "subject": "dana", "key": f"k{n}"} for n in range(5)])


def defer_and_embed(project):
    with open_store(project) as store:
        rows = [{"text": f"row {n}", "subject": "dana"} for n in range(70)]
        store.memory(AGENT).remember_many(rows, defer_embedding=True)
        embed_deferred(store)


def write_for_ever(project, acknowledged):
    with open_store(project) as store:
        for number in itertools.count():
            acknowledged.send(store.memory(AGENT).remember(f"note {number}", subject="dana").id)


def write_with_key(project, together):
    with open_store(project) as store:
        together.wait(60)
        store.memory(AGENT).remember("Nightly export finished.", subject="dana", key="job-9")


def write_and_recall_all(project, name, together):
    with open_store(project) as store:
        memory = store.memory(AGENT)
        memory.recall("parcel", subject="dana")  # so that its index has to catch up
        together.wait(60)
        for number in range(25):
            memory.remember(f"parcel {name} {number}", subject="dana")
        together.wait(60)
        assert len(memory.recall("parcel", subject="dana", limit=200).hits) == 100


def write_across_a_fork(project):
    """The child opens the store anew, and goes on writing after its parent has closed it."""
    fork = multiprocessing.get_context("fork")
    opened, closed = fork.Event(), fork.Event()

    def child():
        memory = open_store(project).memory(AGENT)
        opened.set()
        closed.wait(60)
        for number in range(20):
            memory.remember(f"note {number}", subject="dana")

    with open_store(project) as store:
        store.memory(AGENT).remember("From the parent.", subject="dana")
        (process := fork.Process(target=child)).start()
        assert opened.wait(60)
    closed.set()
    assert exit_code(process) == 0


def write_after_reading_the_files(project):
    memory = open_store(project).memory(AGENT)
    memory.remember("Before.", subject="dana")
    files_under(project)  # as a backup job in this process would
    subprocess.run([sys.executable, "-m", "memwarden", "-C", project, "status"], check=True, capture_output=True)
    for number in range(20):
        memory.remember(f"note {number}", subject="dana")
    os._exit(0)


def _add_column(connection):
    connection.execute("ALTER TABLE journal RENAME TO journal_aside")
    connection.execute("CREATE TABLE added (note TEXT)")
    connection.execute("ALTER TABLE journal_aside RENAME TO journal")


NEXT_STEP = schema.Migration("Add a table.", _add_column)


def upgrade(project):
    schema.MIGRATIONS.append(NEXT_STEP)
    run(project, "upgrade")
