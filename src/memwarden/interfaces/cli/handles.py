"""Opens the store for a command, which acts as the operating-system user with the role that it needs."""

from __future__ import annotations

import getpass
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from memwarden.interfaces.cli.app import Invocation, Option, WrongUsage, note
from memwarden.model import validation
from memwarden.model.enums import ANY, SHARED, Subject
from memwarden.model.errors import NotFound
from memwarden.model.principal import Principal, describe

if TYPE_CHECKING:
    from memwarden.api.audit import Audit
    from memwarden.api.maintenance import Maintenance
    from memwarden.api.memory import Memory
    from memwarden.api.privacy import Privacy
    from memwarden.api.review import Review
    from memwarden.engine.runtime import Runtime
    from memwarden.policy.policy import Policy

SubjectName = Annotated[str | None, Option("--subject", help="Whom it is about.")]
Shared = Annotated[bool, Option("--shared", help="About nobody.")]
AnySubject = Annotated[bool, Option("--any-subject", help="Across all subjects.")]
Roles = Annotated[
    list[str] | None,
    Option("--role", help="Act with this role, not with all that the classes allow. Repeatable."),
]
AgentRoles = Annotated[list[str] | None, Option("--role", help="Act with this role, not runtime. Repeatable.")]
Purpose = Annotated[str | None, Option("--purpose", help="The purpose to act for.")]
Attributes = Annotated[
    list[str] | None, Option("--attribute", metavar="NAME=VALUE", help="An attribute to act with. Repeatable.")
]
DeferEmbedding = Annotated[
    bool, Option("--defer-embedding", help="Do not wait for vectors. Keywords find the entries meanwhile.")
]

# The commands that can be a tenant's first. For any other, a tenant that the store does not have is a mistake.
BEGIN_A_TENANT = frozenset(("remember", "remember-document", "import", "mcp", "setup", "hook", "sync", "token create"))


def note_deferred() -> None:
    from memwarden.engine.indexing import HOW_VECTORS_FOLLOW

    note(f"Until they have vectors, the entries are found by keyword. {HOW_VECTORS_FOLLOW}")


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a number that has no name
        return f"uid-{os.getuid()}"


def chosen_subject(name: str | None, shared: bool, any_subject: bool = False) -> Subject | None:
    if (name is not None) + shared + any_subject > 1:
        raise WrongUsage("Give only one of --subject, --shared and --any-subject.")
    return SHARED if shared else ANY if any_subject else name


def json_option(text: str | None, option: str) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        raise WrongUsage('expected a JSON object, such as \'{"kind": "claim"}\'.', option) from None


def evidence_option(given: list[str] | None) -> list[object]:
    spans = [(text, re.fullmatch(r"(.+):([0-9]{1,9}):([0-9]{1,9})", text)) for text in given or ()]
    return [(span[1], int(span[2]), int(span[3])) if span else text for text, span in spans]


def _attribute(pair: str) -> tuple[str, Any]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise WrongUsage("expected NAME=VALUE.", "--attribute")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):  # what is no JSON number or boolean is a plain string
        return name, value


def _require_tenant(runtime: Runtime, tenant: str) -> None:
    from memwarden.storage.tenant import tenants

    with runtime.storage.database.read() as connection:
        known = [name for name in tenants(connection) if name]
    if tenant not in known:
        import difflib

        hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(tenant, known, n=1))
        raise NotFound(
            f"--tenant: this store has no tenant {tenant!r}, so nothing was done.{hint} "
            "A tenant begins with its first write or token."
        )


@contextmanager
def opened(
    call: Invocation, *, despite_drift: bool = False, run_jobs: bool = True, any_tenant: bool = False
) -> Iterator[Runtime]:
    """Open the store for a command, and refuse a --tenant that it does not have, unless `any_tenant` is set."""
    from memwarden.operations.admin.startup import open_runtime

    with closing(
        open_runtime(call.project(), despite_drift=despite_drift, run_jobs=run_jobs and not despite_drift)
    ) as runtime:
        # Under a single-tenant policy, the contract refuses every tenant.
        if call.tenant and not any_tenant and call.command not in BEGIN_A_TENANT and runtime.policy().multi_tenant:
            _require_tenant(runtime, validation.name(call.tenant, "tenant"))
        yield runtime


def agent_roles(policy: Policy) -> set[str]:
    """Every role that some class of the policy allows to do something."""
    return {role for memory_class in policy.classes.values() for names in memory_class.roles.values() for role in names}


def agent(
    call: Invocation, runtime: Runtime, roles: list[str] | None, purpose: str | None, attributes: list[str] | None
) -> Principal:
    """The user as an agent: with the given roles, or else with every role that the classes allow."""
    return Principal(
        user_name(),
        roles=roles or agent_roles(runtime.policy()),
        tenant=call.tenant,
        purpose=purpose,
        attributes=dict(map(_attribute, attributes or ())),
    )


def model_agent(
    call: Invocation,
    runtime: Runtime,
    name: str | None,
    subject: str | None,
    roles: list[str] | None,
    purpose: str | None,
    attributes: list[str] | None,
) -> Principal:
    """A model gets the agents' role, and not every role that the person who started it could take."""
    usual = agent(call, runtime, roles, purpose, attributes)
    chosen = ["runtime"] if not roles and "runtime" in usual.roles else usual.roles
    own: dict[str, Any] = {"id": name or usual.id, "roles": chosen, "subject": subject}
    return Principal(**describe(usual) | own)


@contextmanager
def memory(
    call: Invocation, roles: list[str] | None, purpose: str | None, attributes: list[str] | None
) -> Iterator[Memory]:
    from memwarden.api.memory import Memory

    with opened(call) as runtime:
        yield Memory(runtime, agent(call, runtime, roles, purpose, attributes))


def holder(call: Invocation, runtime: Runtime, handle: str) -> Principal:
    """The user with the roles that open the named handle, such as "audit"."""
    return Principal(user_name(), roles=runtime.policy().handle_roles[handle], tenant=call.tenant)


@contextmanager
def audit(call: Invocation) -> Iterator[Audit]:
    from memwarden.api.audit import Audit

    with opened(call, despite_drift=True) as runtime:
        yield Audit(runtime, holder(call, runtime, "audit"))


@contextmanager
def review(call: Invocation) -> Iterator[Review]:
    from memwarden.api.review import Review

    with opened(call, despite_drift=True) as runtime:
        yield Review(runtime, holder(call, runtime, "review"))


@contextmanager
def privacy(call: Invocation) -> Iterator[Privacy]:
    from memwarden.api.privacy import Privacy

    with opened(call, despite_drift=True) as runtime:
        yield Privacy(runtime, holder(call, runtime, "privacy"))


@contextmanager
def maintenance(call: Invocation) -> Iterator[Maintenance]:
    from memwarden.api.maintenance import Maintenance

    with opened(call, despite_drift=True) as runtime:
        yield Maintenance(runtime, holder(call, runtime, "maintenance"))


@contextmanager
def progress_bar(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """On standard error, and only at a terminal. Without a total, it shows the time taken and any count."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    measures = (
        (progress.TaskProgressColumn(text_format_no_percentage="{task.fields[done]}"), progress.TimeElapsedColumn())
        if total is None
        else (progress.TaskProgressColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    )
    columns = (progress.TextColumn("{task.description}", markup=False), progress.BarColumn(), *measures)
    # Left to itself, the bar would draw what is printed meanwhile on standard error, though it was meant for a pipe.
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=total, done="")
        yield lambda count: bar.update(task, advance=count, done=f"{int(bar.tasks[0].completed) + count:,}")
