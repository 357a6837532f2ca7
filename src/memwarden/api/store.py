"""Opens a store, and gives out its five handles."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from importlib import import_module
from typing import Self

from memwarden.api.audit import Audit
from memwarden.api.maintenance import Maintenance
from memwarden.api.memory import Memory
from memwarden.api.privacy import Privacy
from memwarden.api.review import Review
from memwarden.engine.runtime import Runtime
from memwarden.model import validation
from memwarden.model.errors import InvalidInput
from memwarden.model.principal import Principal, checked_principal
from memwarden.model.times import Clock
from memwarden.operations.admin.init import ensure_store
from memwarden.operations.admin.startup import open_runtime
from memwarden.operations.admin.temporary import open_temporary

# A command loads these when it needs them. A program that stays loads them now, and not during a call or a fork.
for _module in ("screens.scan", *(f"operations.memory.{name}" for name in ("batches", "consolidation", "forget"))):
    import_module(f"memwarden.{_module}")


class Store:
    """An open store, which gives out handles. Get one from `Store.open`, `Store.create` or `Store.temporary`.

    Any number of threads may share one. Each process must open its own, after any fork.
    """

    def __init__(self, runtime: Runtime) -> None:
        if not isinstance(runtime, Runtime):
            raise InvalidInput("Open a store with Store.open(path).")
        self._runtime = runtime

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str] = ".",
        *,
        embedder: object = None,
        clock: Clock | None = None,
        count_tokens: Callable[[str], int] | None = None,
        llm: Callable[[list[dict[str, str]]], str] | None = None,
    ) -> Self:
        """Open the store that `memwarden init` or `create` made.

        Args:
            path: The project's folder, which holds `.uai/`.
            embedder: An object with `embed_documents(texts)` and `embed_query(text)`. The default is a local model.
            clock: A function that returns the time as an aware datetime. The default is the system's clock.
            count_tokens: A function that counts a text's model tokens, for `max_tokens`. The default is an estimate.
            llm: A plain function that takes a list of chat messages, each a dict with `role` and `content`, and returns
                the text of a language model's reply. The default is the endpoint at `MEMWARDEN_LLM_URL`.

        Returns:
            The store. Close it, or use it in a `with` block.

        Raises:
            InvalidInput: An argument cannot be used.
            PolicyError: The policy file is missing or invalid, lacks a required signature, declares what this process
                cannot provide, or has drifted while its drift action is `terminate`.
            Unavailable: The database, the anchor or the root key cannot be reached.
            IntegrityError: The store is damaged, or its database is older than its anchor.

        Examples:
            >>> with Store.open(".") as store:
            ...     memory = store.memory(Principal("planner", roles=["runtime"]))
            ...     list(memory.list(subject="dana"))
            []
        """
        project = validation.path(path)
        return cls(open_runtime(project, embedder=embedder, clock=clock, count_tokens=count_tokens, llm=llm))

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str] = ".",
        *,
        profile: str = "local",
        embedder: object = None,
        clock: Clock | None = None,
        count_tokens: Callable[[str], int] | None = None,
        llm: Callable[[list[dict[str, str]]], str] | None = None,
    ) -> Self:
        """Write a policy file and make a store, as `memwarden init` does, and open it. What exists is kept.

        The store's keys go to `MEMWARDEN_HOME`, and must persist. In production, prefer `open`: it fails if the
        database has been lost, where this would start an empty one.

        Args:
            path: The project's folder, which is made if it is missing.
            profile: The policy to start from: `local`, `multi-tenant`, `service`, `edge` or `stateless`. It is not
                used if the project has a policy file.
            embedder: As for `open`.
            clock: As for `open`.
            count_tokens: As for `open`.
            llm: As for `open`.

        Returns:
            The store. Close it, or use it in a `with` block.

        Raises:
            InvalidInput: An argument cannot be used.
            PolicyError: The policy file cannot be used, or declares what this process cannot provide.
            Unavailable: A file cannot be written, or a part of an existing store cannot be reached.
            IntegrityError: An existing store is damaged, or its database is older than its anchor.

        Examples:
            >>> with Store.create("assistant") as store:
            ...     store.memory(Principal("planner", roles=["runtime"])).remember("Keeps bees.", subject="dana").text
            'Keeps bees.'
        """
        project = validation.path(path)
        ensure_store(project.resolve(), validation.name(profile, "profile"))
        return cls.open(project, embedder=embedder, clock=clock, count_tokens=count_tokens, llm=llm)

    @classmethod
    def temporary(
        cls,
        *,
        policy: str | os.PathLike[str] | None = None,
        profile: str | None = None,
        embedder: object = None,
        clock: Clock | None = None,
        count_tokens: Callable[[str], int] | None = None,
        llm: Callable[[list[dict[str, str]]], str] | None = None,
    ) -> Self:
        """Make an empty store for a test. Closing it removes it, together with its root key and anchor.

        It is a real store on SQLite, in a temporary folder. It ignores the variables that say where your own stores
        keep their database, keys, backups and archive, and it changes none.

        Args:
            policy: A policy file, or a project's folder. The store runs under a copy that needs no server and no
                signature, and in which every rule about entries is unchanged.
            profile: In place of `policy`, one of the profiles of `create`. The default is `local`.
            embedder: As for `open`.
            clock: As for `open`.
            count_tokens: As for `open`.
            llm: As for `open`.

        Returns:
            The store. Close it, or use it in a `with` block.

        Raises:
            InvalidInput: An argument cannot be used, or both `policy` and `profile` are given.
            PolicyError: The policy file is missing or invalid.
            Unavailable: The temporary folder cannot be written.

        Examples:
            >>> with Store.temporary() as store:
            ...     list(store.memory(Principal("planner", roles=["runtime"])).list(subject="dana"))
            []
        """
        file = None if policy is None else validation.path(policy)
        opener = functools.partial(open_runtime, embedder=embedder, clock=clock, count_tokens=count_tokens, llm=llm)
        return cls(open_temporary(file, validation.optional_name(profile, "profile"), opener))

    def memory(self, principal: Principal) -> Memory:
        """Get the agent's handle, which stores, recalls, changes and forgets entries.

        Args:
            principal: Who is calling. Its roles are checked on each call of the handle, and not here.

        Returns:
            A handle that acts as the principal.

        Raises:
            InvalidInput: `principal` is not a `Principal`.
        """
        return Memory(self._runtime, checked_principal(principal))

    def review(self, principal: Principal) -> Review:
        """Get the reviewer's handle, which settles the review queue, and traces and revokes entries.

        Args:
            principal: Who is calling. Its roles are checked on each call of the handle, and not here.

        Returns:
            A handle that acts as the principal.

        Raises:
            InvalidInput: `principal` is not a `Principal`.
        """
        return Review(self._runtime, checked_principal(principal))

    def privacy(self, principal: Principal) -> Privacy:
        """Get the privacy officer's handle, which answers subject requests and manages legal holds.

        Args:
            principal: Who is calling. Its roles are checked on each call of the handle, and not here.

        Returns:
            A handle that acts as the principal.

        Raises:
            InvalidInput: `principal` is not a `Principal`.
        """
        return Privacy(self._runtime, checked_principal(principal))

    def audit(self, principal: Principal) -> Audit:
        """Get the auditor's handle, which reads and verifies the audit log.

        Args:
            principal: Who is calling. Its roles are checked on each call of the handle, and not here.

        Returns:
            A handle that acts as the principal.

        Raises:
            InvalidInput: `principal` is not a `Principal`.
        """
        return Audit(self._runtime, checked_principal(principal))

    def maintenance(self, principal: Principal) -> Maintenance:
        """Get the operator's handle, which changes the policy, runs jobs and checks the store.

        Args:
            principal: Who is calling. Its roles are checked on each call of the handle, and not here.

        Returns:
            A handle that acts as the principal.

        Raises:
            InvalidInput: `principal` is not a `Principal`.
        """
        return Maintenance(self._runtime, checked_principal(principal))

    def close(self) -> None:
        """Sign the log's last events, stop the scheduled jobs and close the database. Closing twice is harmless."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
