"""The commands `serve` and `token`, which run the HTTP service and manage its service tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, app, command, note
from memwarden.interfaces.http import limits
from memwarden.model.errors import InvalidInput, Unavailable
from memwarden.model.principal import Principal

if TYPE_CHECKING:
    from memwarden.engine.runtime import Runtime
    from memwarden.operations.admin.tokens import Tokens

token = app.group("token", "Make, list and revoke the service's tokens.")


@command(app)
def serve(
    call: Invocation,
    host: Annotated[str, typer.Option(help="Off loopback, this needs --tls-cert or --proxy.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    tls_cert: Annotated[str | None, typer.Option(metavar="FILE", help="The certificate chain, in PEM.")] = None,
    tls_key: Annotated[str | None, typer.Option(metavar="FILE", help="Its private key, in PEM.")] = None,
    proxy: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="The address or network of a proxy that terminates TLS. Repeatable."),
    ] = None,
    max_body_mib: Annotated[int, typer.Option(min=1, help="The largest request.")] = limits.BODY_MIB,
    rate_limit: Annotated[
        int, typer.Option(min=1, help="Calls a second, for each principal.")
    ] = limits.CALLS_PER_SECOND,
    drain_seconds: Annotated[
        int, typer.Option(min=1, help="How long calls under way may take after SIGTERM.")
    ] = limits.DRAIN_SECONDS,
    workers: Annotated[
        int, typer.Option(min=1, max=limits.WORKERS, help="Processes that answer calls. Each uses about one core.")
    ] = 1,
) -> None:
    """Serve every handle over HTTP, until SIGTERM or Ctrl-C."""
    if call.tenant is not None:
        raise InvalidInput("--tenant: the service serves every tenant. Limit a token to one instead.")
    try:
        from memwarden.interfaces.http.service import Settings
        from memwarden.interfaces.http.supervisor import serve_project
    except ImportError as error:
        raise Unavailable(
            f"Serving needs an extra ({error.name} is missing). In memwarden's folder run: pip install '.[server]'"
        ) from None
    settings = Settings(
        host=host,
        port=port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        proxies=tuple(proxy or ()),
        max_body_bytes=max_body_mib * 1024 * 1024,
        rate_limit=rate_limit,
        drain_seconds=drain_seconds,
        workers=workers,
    )
    serve_project(call.project(), settings)


@contextmanager
def _tokens(call: Invocation) -> Iterator[tuple[Runtime, Tokens]]:
    from memwarden.operations.admin.tokens import Tokens

    with handles.opened(call, despite_drift=True) as runtime:
        yield runtime, Tokens(runtime, handles.holder(call, runtime, "maintenance"))


def _line(described: dict[str, Any]) -> str:
    limited = [f"{name}={described[name]}" for name in ("tenant", "purpose") if described[name]]
    limited += ["one subject"] if described["one_subject"] else []
    end = f"{'expired' if described['expired'] else 'expires'} {re.sub(r'[.][0-9]+', '', described['expires_at'])}"
    return "  ".join([described["id"], described["name"], ",".join(described["roles"]), *limited, end])


@command(token)
def create(
    call: Invocation,
    name: Annotated[str, typer.Argument(help="The principal, as the audit log will name it.")],
    role: Annotated[list[str], typer.Option(help="A role that the token holds. Repeatable.")],
    subject: Annotated[str | None, typer.Option(help="The only subject that it may touch.")] = None,
    purpose: handles.Purpose = None,
    attribute: handles.Attributes = None,
    ttl: Annotated[str, typer.Option(help="How long it lasts, as an ISO 8601 duration.")] = limits.TOKEN_LIFETIME,
) -> None:
    """Print a new token. Only its digest is stored, so it cannot be shown again."""
    with _tokens(call) as (runtime, tokens):
        attributes = handles.agent(call, runtime, role, purpose, attribute).attributes
        holder = Principal(
            name, roles=role, tenant=call.tenant, purpose=purpose, subject=subject, attributes=attributes
        )
        secret, described = tokens.create(holder, ttl)
        policy = runtime.policy()
    call.show(described | {"token": secret}, secret)
    note(f"Made {_line(described)}")
    of_agents = handles.agent_roles(policy)
    of_handles = set().union(*policy.handle_roles.values())
    if unknown := set(role) - of_agents - of_handles - {"monitor"}:
        note(f"warning: the policy gives nothing to: {', '.join(sorted(unknown))}.")
    if policy.multi_tenant and call.tenant is None:
        note(
            "warning: without --tenant it reaches no tenant's memory, only the audit and heartbeat of the whole store."
        )


@command(token, "list")
def list_tokens(call: Invocation) -> None:
    """List the tokens that are not revoked."""
    with _tokens(call) as (_, tokens):
        call.show_each((described, _line(described)) for described in tokens.every())


@command(token)
def revoke(
    call: Invocation, which: Annotated[str, typer.Argument(metavar="ID_OR_NAME", help="A name ends all its tokens.")]
) -> None:
    """End a token at once, in every process. No restore brings it back."""
    with _tokens(call) as (_, tokens):
        ids = tokens.revoke(which)
    call.show({"revoked": ids}, "\n".join(f"Revoked {token_id}." for token_id in ids))
