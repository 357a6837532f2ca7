"""What the console's sign-in sessions keep in the store, so that every process agrees about them."""

from __future__ import annotations

from memwarden.contract.decisions import tenant_of
from memwarden.crypto.encryption import derive
from memwarden.engine.runtime import Runtime
from memwarden.model.principal import Principal
from memwarden.storage.tables import job_state


def session_key(runtime: Runtime) -> bytes:
    """Return the key that encrypts session cookies. It is the same in every process that has the store open."""
    return derive(runtime.storage.anchor.load().integrity_key, "console sessions")


def end_session(runtime: Runtime, session_id: str, until: int) -> None:
    """Sign a session out in every process. The mark is kept until `until`, when the session would have expired."""
    runtime.storage.database.write(
        lambda connection: job_state.mark(connection, f"session {session_id}", until, runtime.now())
    )


def session_has_ended(runtime: Runtime, session_id: str) -> bool:
    with runtime.storage.database.read() as connection:
        return job_state.is_marked(connection, f"session {session_id}")


class SentForm:
    """A form that has been sent, and what came of it."""

    def __init__(self, runtime: Runtime, sender: Principal, form_id: str) -> None:
        self._database, self._now, self._name = runtime.storage.database, runtime.now, f"form {form_id}"
        self._tenant = tenant_of(sender)

    def claim(self, until: int) -> bool:
        """True for the first copy alone. The claim is kept until `until`, when the form's session expires."""
        now = self._now()
        return self._database.write(lambda db: job_state.mark_if_new(db, self._name, until, now), self._tenant)

    def finish(self, outcome: bytes) -> None:
        self._database.write(lambda db: job_state.attach(db, self._name, outcome), self._tenant)

    def release(self) -> None:
        self._database.write(lambda db: job_state.unmark(db, self._name), self._tenant)

    def outcome(self) -> bytes | None:
        """Empty until it is finished, and None if nobody has claimed it."""
        with self._database.read() as connection:
            return job_state.attachment_of(connection, self._name)
