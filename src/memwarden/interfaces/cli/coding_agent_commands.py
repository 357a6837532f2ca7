"""The `setup` and `hook` commands, which connect a coding agent to the store."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Argument, Invocation, Option, Yes, app, command, confirm, note
from memwarden.interfaces.cli.handles import AgentRoles, Attributes, Purpose
from memwarden.interfaces.coding_agents import limits
from memwarden.model.errors import InvalidInput, PolicyError
from memwarden.model.principal import Principal

if TYPE_CHECKING:
    from memwarden.engine.runtime import Runtime
    from memwarden.policy.policy import Policy

ClientName = Annotated[Literal["claude-code", "cursor", "codex"], Argument(help="The coding agent.")]
AgentName = Annotated[str | None, Option("--principal", help="The agent's name; by default the client's.")]
OnlySubject = Annotated[str | None, Option("--subject", help="The only subject that the agent may reach.")]
ByDefaultShared = Annotated[bool, Option("--shared", help="Default to shared entries, not to your own.")]
_OFFER = (
    'What you say in a prompt, such as "always use pnpm", can be shown to the agent on every turn. So can a text '
    "that you paste without quoting it.\nLet prompts into the profile? This changes the policy. [y/N] "
)


def _wants_profile(policy: Policy, chosen: bool | None, *, yes: bool) -> bool:
    if policy.profile_has_prompts:
        return False
    if chosen is None and not yes:
        print(_OFFER, end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    return bool(chosen)


@contextmanager
def _without_drift_warning() -> Iterator[None]:
    """The edit is this command's own, and is being applied. The audit log still records it."""

    def is_shown(record: logging.LogRecord) -> bool:
        return getattr(record, "alert", None) != "policy_drift"

    log = logging.getLogger("memwarden")
    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)


def _admit_prompts(call: Invocation) -> Path | None:
    """Edit the policy file and apply it. If it cannot be applied, as when it needs a signature, it is put back."""
    from memwarden.interfaces.coding_agents.setup import prompts_in_profile
    from memwarden.policy.files import replace_file

    with handles.maintenance(call) as maintenance:
        before = maintenance.plan()
        if before.digest != before.recorded_digest:
            raise PolicyError("--profile: the policy file has other changes. Run `memwarden apply` first.")
        if (change := prompts_in_profile(call.project())) is None:
            return None
        note(change.diff())
        change.write()
        try:
            with _without_drift_warning():
                maintenance.apply()
        except BaseException:
            replace_file(change.file, change.stored)
            note("The policy file is as it was. Make that change in the way that your policy requires.")
            raise
    return change.file


@command(app)
def setup(
    call: Invocation,
    client: ClientName,
    profile: Annotated[
        bool | None, Option("--profile/--no-profile", help="Change the policy to let prompts into the profile.")
    ] = None,
    portable: Annotated[
        bool, Option("--portable", help="Write no path of this machine, so that the files can be committed.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the change, and write nothing.")] = False,
    subject: OnlySubject = None,
    shared: ByDefaultShared = False,
    principal: AgentName = None,
    roles: AgentRoles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
    yes: Yes = False,
) -> None:
    """Give a coding agent this project's memory: write its settings for MCP and hooks."""
    from memwarden.api.memory import Memory
    from memwarden.interfaces.coding_agents import setup as settings
    from memwarden.interfaces.coding_agents.clients import CLIENTS

    about, name = handles.chosen_subject(subject, shared) or handles.user_name(), principal or client
    if name == handles.user_name():
        raise InvalidInput("--principal: give the agent a name other than yours, or you cannot approve what it writes.")
    with handles.opened(call, run_jobs=False) as runtime:
        agent = handles.model_agent(call, runtime, name, subject, roles, purpose, attributes)
        Memory(runtime, agent).list(subject=about)  # an agent that may read nothing is refused now
        policy = runtime.policy()
    named = {"--principal": name, "--subject": subject, "--tenant": call.tenant, "--purpose": purpose}
    pairs = [*named.items(), *(("--role", role) for role in roles or ())]
    pairs += [("--attribute", pair) for pair in attributes or ()]
    options = [word for flag, value in pairs if value is not None for word in (flag, value)] + ["--shared"] * shared
    folder = settings.settings_folder(call.checkout(), call.start)
    changes = settings.client_changes(CLIENTS[client], folder, call.project(), options, portable=portable)
    if dry_run:
        changes += filter(None, [settings.prompts_in_profile(call.project())] if profile else [])
        diffs = {str(change.file): change.diff() for change in changes}
        call.show({"changes": diffs}, "\n".join(diffs.values()) or "Nothing would change.")
        return

    if changes:
        confirm("\n".join(change.diff() for change in changes), yes=yes)
    for change in changes:
        change.write()
    written = [str(change.file) for change in changes]
    admitted = _admit_prompts(Invocation(call.directory)) if _wants_profile(policy, profile, yes=yes) else None
    written += [str(admitted)] if admitted else []
    in_profile = policy.profile_has_prompts or admitted is not None

    lines = [f"Wrote {file}" for file in written] or ["The settings are up to date."]
    lines.append(f"The agent writes as {name}, so you can approve its entries with `memwarden review`.")
    if admitted:
        lines.append("Applied the policy, which now lets prompts into the profile.")
    if not in_profile:
        lines.append("Prompts are found by search, and stay out of the profile. To change that, pass --profile.")
    if changes and not portable:
        lines.append("These settings name paths of this machine. For files that you commit, pass --portable.")
    if unwritten := settings.unwritten_variables(portable=portable):
        lines.append(f"The client must pass on these variables, which are not written: {', '.join(unwritten)}.")
    if find_spec("mcp") is None:
        lines.append("The server needs the mcp extra: pip install 'memwarden[mcp]'.")
    data = {"written": written, "principal": name, "prompts_in_profile": in_profile}
    call.show(data, "\n".join([*lines, CLIENTS[client].next_step]))


@command(app)
def hook(
    call: Invocation,
    client: ClientName,
    subject: OnlySubject = None,
    shared: ByDefaultShared = False,
    principal: AgentName = None,
    roles: AgentRoles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
    max_tokens: Annotated[int, Option(min=1, help="The most tokens that the context may take.")] = 1000,
    timeout: Annotated[
        float, Option(min=0, max=600, help="The seconds after which it gives up.")
    ] = limits.HOOK_SECONDS,
    home: Annotated[Path | None, Option(help="In place of MEMWARDEN_HOME, which a client may lack.")] = None,
) -> None:
    """Answer a coding agent's hook, whose JSON is on standard input. It never stops the prompt."""
    from memwarden.interfaces.coding_agents.clients import CLIENTS
    from memwarden.interfaces.coding_agents.hook import Hook

    @contextmanager
    def opened() -> Iterator[tuple[Runtime, Principal]]:
        with handles.opened(call, run_jobs=False) as runtime:
            yield runtime, handles.model_agent(call, runtime, principal or client, subject, roles, purpose, attributes)

    os.environ["HF_HUB_OFFLINE"] = "1"  # no prompt waits for a download; the MCP server fetches the model
    if home:
        os.environ["MEMWARDEN_HOME"] = str(home)
    about = handles.chosen_subject(subject, shared and subject is None) or handles.user_name()
    answer = Hook(CLIENTS[client], opened, about, max_tokens)
    finished = answer.run(sys.stdin.buffer, timeout)
    message = "\n".join(f"memwarden: {line.strip()}" for line in answer.messages)
    if message:
        note(message)
    print(json.dumps(answer.client.reply(answer.event, answer.context, message)), flush=True)
    if not finished:
        os._exit(0)  # an orderly exit would wait for the store. To the store this is a crash, which it survives
