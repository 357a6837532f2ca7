"""What every route shares: the open store, who is calling, and the threads on which calls run."""

from __future__ import annotations

import asyncio
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeVar

from fastapi import Depends, Request

from memwarden.api.store import Store
from memwarden.interfaces.http import code_flow, limits, oidc
from memwarden.interfaces.http.cpu_gate import CpuGate, Gathering, Job
from memwarden.interfaces.http.heavy_calls import Demand, HeavyCalls
from memwarden.interfaces.http.rate_limit import RateLimiter
from memwarden.model.errors import Unavailable
from memwarden.model.principal import Principal
from memwarden.operations.admin import preflight, tokens

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    tls_cert: str | None = None
    tls_key: str | None = None
    proxies: tuple[str, ...] = ()  # addresses or networks of what ends TLS in front of the service
    max_body_bytes: int = limits.BODY_MIB * 1024 * 1024
    rate_limit: float = limits.CALLS_PER_SECOND
    drain_seconds: int = limits.DRAIN_SECONDS
    workers: int = 1


class Shared(NamedTuple):
    """Between the workers of a service."""

    rate_limiter: RateLimiter
    demand: Demand
    turnstile: AbstractContextManager[object]


@dataclass(slots=True)
class _Payer:
    token: str | None
    account: Hashable = None  # once the token has been checked


_payer: ContextVar[_Payer] = ContextVar("payer")


class Service:
    """Serves a store that its caller opens and closes."""

    is_draining = False
    reports_alerts = True  # of several workers, only one does

    def __init__(self, store: Store, settings: Settings | None = None, shared: Shared | None = None) -> None:
        self.store = store
        self.runtime = store._runtime
        self.settings = settings or Settings()
        self._tokens = tokens.TokenCheck(self.runtime)
        self._provider = oidc.from_environment()
        self.code_flow = code_flow.from_environment(self._provider)
        shared = shared or Shared(RateLimiter(self.settings.rate_limit), Demand.of(1), nullcontext())
        self._rate_limiter, database = shared.rate_limiter, self.runtime.storage.database
        # Only on SQLite does a heavy write in one worker hold up the calls of another.
        self._cpu_gate = CpuGate(HeavyCalls(Demand.of(1) if database.is_remote else shared.demand))
        if not database.is_remote:
            database.turnstile = Gathering(self._cpu_gate, shared.turnstile)
        self._large_calls = asyncio.Semaphore(limits.LARGE_CALLS)
        self._large_calls_of = weakref.WeakValueDictionary[str | None, asyncio.Semaphore]()
        self._calls = 0

    def authenticate(self, token: str | None) -> Principal:
        """Whom the credential stands for; this counts as one call towards its rate. It blocks: use it in `run`."""
        return self.bearer_of(token).principal

    def bearer_of(self, token: str | None) -> tokens.Bearer:
        if not token:
            raise tokens.refusal("is missing: send `Authorization: Bearer TOKEN`")
        if self._provider is None or token.startswith(tokens.PREFIX):
            return self._counted(self._tokens.bearer(token))
        return self._vouched_for(self._provider.principal(token))

    @contextmanager
    def agent_of(self, token: str | None) -> Iterator[tokens.Bearer]:
        """As `bearer_of`, around a call on the agent's handle. That call's own transactions do the checking."""
        if token and (self._provider is None or token.startswith(tokens.PREFIX)):
            with self._tokens.checked_by_calls(token) as found:
                yield self._counted(found)
        elif (
            token and self._provider and (policy := self.runtime.active_policy.last_known()) and not policy.multi_tenant
        ):
            principal = self._provider.principal(token)  # should the policy have changed, it denies one with no tenant
            yield self._counted(tokens.Bearer(principal, principal))
        else:
            yield self.bearer_of(token)

    def authenticate_id_token(self, token: str) -> Principal:
        """As `authenticate`, for the ID token that a sign-in to the console got from the provider."""
        if self.code_flow is None:
            raise oidc.refusal("is of a sign-in that has been turned off")
        return self._vouched_for(self.code_flow.id_tokens.principal(token)).principal

    def _vouched_for(self, principal: Principal) -> tokens.Bearer:
        # A claim that the provider forgot must not widen a caller's reach to the whole store.
        if principal.tenant is None and self.runtime.policy().multi_tenant:
            raise oidc.refusal("names no tenant, and the policy is multi-tenant")
        return self._counted(tokens.Bearer(principal, principal))

    def _counted(self, found: tokens.Bearer) -> tokens.Bearer:
        self._rate_limiter.spend(account := (found.account.tenant, found.account.id, found.account.subject))
        if payer := _payer.get(None):
            payer.account = account
        return found

    def check_ready(self) -> None:
        """Raise unless everything that calls depend on can be reached."""
        preflight.check_dependencies(self.runtime)
        if self._provider:
            self._provider.check_ready()

    def check_serving(self) -> None:
        """Raise unless a recall and a write could succeed. They need no object store and no asynchronous standby."""
        self.runtime.check_healthy()
        self.runtime.storage.verify_location()
        self.runtime.policy()  # which reads the database
        preflight.require_commits(self.runtime.storage)

    async def run(self, work: Callable[..., T], *arguments: object, body_bytes: int = 0) -> T:
        """Do blocking work on one of the service's threads, at the expense of the request's caller."""
        if self._calls >= limits.WORKER_THREADS + limits.WAITING_CALLS:
            raise Unavailable("The service has too many calls waiting. Nothing was done; retry shortly.")
        payer, is_large = _payer.get(None) or _Payer(None), body_bytes > limits.SMALL_BODY_BYTES
        job = Job(self._cpu_gate, payer.token, functools.partial(work, *arguments), is_heavy=is_large)
        self._calls += 1
        try:
            if not is_large:
                return await job.start()
            # A token's backlog waits in a queue of its own, or it would stand before every other token's large call.
            own = self._large_calls_of.setdefault(payer.token, asyncio.Semaphore(limits.LARGE_CALLS))
            async with own, self._large_calls:
                return await job.start()
        finally:
            self._calls -= 1
            cost = max(body_bytes // limits.CALL_BYTES, job.seconds // limits.CALL_SECONDS)
            if cost > 1 and payer.account:
                self._rate_limiter.charge(payer.account, cost - 1)

    def close(self) -> None:
        self._cpu_gate.close()


def token_in(authorization: str) -> str | None:
    """Whatever the request's task runs from here on waits in this token's queue."""
    scheme, _, rest = authorization.partition(" ")
    token = rest.strip() if scheme.lower() == "bearer" else None
    _payer.set(_Payer(token))
    return token


def bearer(request: Request) -> str | None:
    return token_in(request.headers.get("authorization", ""))


async def caller(request: Request) -> Principal:
    service: Service = request.app.state.service
    return await service.run(service.authenticate, bearer(request))


Caller = Annotated[Principal, Depends(caller)]
