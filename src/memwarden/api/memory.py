"""The agent's handle."""

from __future__ import annotations

import builtins
import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from memwarden.engine import short_ids
from memwarden.engine.indexing import DeferringCall
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import Call
from memwarden.model import limits, validation
from memwarden.model.consolidation import Consolidation
from memwarden.model.draft import parse_draft
from memwarden.model.entry import Entry, Recall, Value
from memwarden.model.enums import Subject, Trust
from memwarden.model.errors import InvalidInput
from memwarden.model.principal import Principal
from memwarden.model.review import Extraction
from memwarden.model.statement import Statement, is_unextractable, parse_evidence, parse_statement
from memwarden.operations.memory import arguments, recall, signals
from memwarden.policy.retention import CONVERSATION_CLOSED


class Memory:
    """The agent's handle: it stores, recalls, changes and forgets entries. Get one from `Store.memory`.

    Besides the errors that it lists, any method can raise `Unavailable` if the store is closed or cannot reach one of
    its parts, `IntegrityError` if stored data is damaged, and `PolicyError` if the policy file has drifted and its
    drift action is `terminate`. A time is an aware datetime or an RFC 3339 string. An entry's id may be given whole, or
    as the short id that the compact block shows.
    """

    _batch_key: str | None = None  # the HTTP service sets it from a request's Idempotency-Key

    def __init__(self, runtime: Runtime, principal: Principal) -> None:
        self._call = functools.partial(Call, runtime, principal)
        self._deferring_call = functools.partial(DeferringCall, runtime, principal)
        self._runtime = runtime

    def _batch_call(self, operation: str, defer_embedding: bool) -> Call:
        return (self._deferring_call if validation.flag(defer_embedding, "defer_embedding") else self._call)(operation)

    def remember(
        self,
        text: str,
        *,
        subject: Subject | None = None,
        class_id: str | None = None,
        origin: str = "agent",
        source: str | None = None,
        conversation: str | None = None,
        speaker: str | None = None,
        at: datetime | str | None = None,
        ttl: timedelta | str | None = None,
        scope: Collection[str] | Mapping[str, Collection[str]] | None = None,
        classification: str | None = None,
        tags: Collection[str] = (),
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> Entry:
        """Store one entry. It is durable when the call returns.

        Args:
            text: What to remember, up to 1 MiB of UTF-8.
            subject: The person whom the entry is about, or `SHARED` for nobody. The default is the principal's subject.
                One of the two is required if the policy declares personal data.
            class_id: The class to store in. The default is the policy's first class.
            origin: Where the text came from: `user`, `operator`, `agent`, `tool`, `web`, `file`, `import` or `system`.
                The policy turns it into a level of trust, so never let a model choose it.
            source: The URL, file or tool that the text came from. A reviewer can trace and revoke entries by it.
            conversation: Your id for the conversation that the text belongs to.
            speaker: Who said it.
            at: When it was said or happened. The default is now.
            ttl: A lifetime, as a timedelta or an ISO 8601 duration such as `P7D`. It can only shorten the class's.
            scope: Who may recall it: a list of purposes, or a dict with lists under `purposes` and `agents`.
            classification: `public`, `internal`, `confidential` or `restricted`. It can only raise the class's.
            tags: Words to filter on. They grant no access.
            metadata: JSON values to keep with the text and to filter on.
            key: An idempotency key. A retry with the same key and arguments returns the first entry and stores nothing.

        Returns:
            The stored entry, whose text a screen may have redacted. If its `state` is `candidate`, it is quarantined,
                and is not recalled until a reviewer approves it.

        Raises:
            InvalidInput: An argument cannot be used, the class is unknown, or a subject is required.
            Denied: The policy does not let the principal write this, or a screen, a quota or a blocked source refused
                it.
            WriteConflict: The key was used before with other arguments.

        Examples:
            >>> entry = memory.remember("Standup is at 09:00.", subject="dana", origin="user", ttl="P30D")
            >>> print(entry.state, entry.trust)
            active asserted
        """
        content = {"text": text, "speaker": speaker, "tags": tags, "metadata": metadata}
        provenance = {"origin": origin, "source": source, "conversation": conversation, "at": at, "key": key}
        label = {"subject": subject, "class_id": class_id, "ttl": ttl, "scope": scope, "classification": classification}
        draft = parse_draft(content | provenance | label)
        with self._call("remember") as call:
            from memwarden.operations.memory.remember import remember

            return remember(call, [draft])[0].entry

    def remember_many(
        self, rows: Iterable[Mapping[str, Any]], *, defer_embedding: bool = False
    ) -> builtins.list[Entry]:
        """Store several entries in one transaction: all of them, or none.

        Args:
            rows: Up to 100,000 dicts, each with the arguments of one `remember` call.
            defer_embedding: Whether to return before the entries have vectors. They are durable and found by keyword at
                once, and their vectors follow in the background while the store is open.

        Returns:
            The entries, in the order of the rows.

        Raises:
            InvalidInput: A row cannot be used, or the batch is too large. The message names the row.
            Denied: The policy, a screen, a quota or a blocked source refused a row.
            WriteConflict: A row's key was used before with other arguments.

        Examples:
            >>> rows = [{"text": "Keeps bees.", "subject": "dana"}, {"text": "Sails.", "subject": "ilka"}]
            >>> [entry.subject for entry in memory.remember_many(rows)]
            ['dana', 'ilka']
        """
        from memwarden.operations.memory import batches, drafts

        placed = drafts.from_rows(rows)
        with self._batch_call("remember_many", defer_embedding) as call:
            return batches.store(call, placed, self._batch_key)

    def remember_messages(
        self,
        messages: Iterable[object],
        *,
        subject: Subject | None = None,
        conversation: str | None = None,
        class_id: str | None = None,
        source: str | None = None,
        ttl: timedelta | str | None = None,
        scope: Collection[str] | Mapping[str, Collection[str]] | None = None,
        whole_history: bool = False,
        at: datetime | str | None = None,
        defer_embedding: bool = False,
    ) -> builtins.list[Entry]:
        """Store chat messages, each with the origin of its role: all of them, or none.

        Tool calls and the model's reasoning are left out. So are images, files and items of an unknown type, with a
        logged warning. Adjacent text blocks are joined.

        Args:
            messages: Messages of OpenAI, Anthropic, Gemini, LangChain, LlamaIndex, Pydantic AI or Vercel's AI SDK, as
                dicts or as those libraries' objects. A message's `name` becomes its speaker, and its `at`, `timestamp`
                or `created_at` its time.
            subject: The person whom the entries are about, or `SHARED` for nobody. The default is the principal's
                subject. One of the two is required if the policy declares personal data.
            conversation: Your id for the conversation.
            class_id: The class to store in. The default is the policy's first class.
            source: The URL, file or tool that the text came from. A reviewer can trace and revoke entries by it.
            ttl: A lifetime, as a timedelta or an ISO 8601 duration such as `P7D`. It can only shorten the class's.
            scope: Who may recall it: a list of purposes, or a dict with lists under `purposes` and `agents`.
            whole_history: Whether the messages are the conversation from its start. If so, only those that are not
                stored yet are added. It needs `conversation`.
            at: When the messages were said, for those that do not carry a time of their own. The default is now.
            defer_embedding: As for `remember_many`.

        Returns:
            One entry for each part of a message that has text, in order.

        Raises:
            InvalidInput: A message or another argument cannot be used.
            Denied: The policy does not let the principal write this, or a screen, a quota or a blocked source refused
                it.

        Examples:
            >>> chat = [{"role": "user", "content": "I keep bees."}, {"role": "assistant", "content": "Noted."}]
            >>> [str(entry.origin) for entry in memory.remember_messages(chat, subject="dana")]
            ['user', 'agent']
        """
        from memwarden.operations.memory import batches, message_drafts

        if validation.flag(whole_history, "whole_history") and conversation is None:
            raise InvalidInput("whole_history: needs a conversation, to tell this history from others.")
        label = {"subject": subject, "class_id": class_id, "ttl": ttl, "scope": scope}
        provenance = {"conversation": conversation, "source": source, "at": at}
        batch = message_drafts.from_messages(messages, label | provenance, whole_history, self._batch_key)
        with self._batch_call("remember_messages", defer_embedding) as call:
            return batches.store_messages(call, batch)

    def remember_document(
        self,
        path: str | os.PathLike[str],
        *,
        subject: Subject | None = None,
        class_id: str | None = None,
        source: str | None = None,
        ttl: timedelta | str | None = None,
        scope: Collection[str] | Mapping[str, Collection[str]] | None = None,
        defer_embedding: bool = False,
    ) -> builtins.list[Entry]:
        """Store each page of a PDF or an image, with the origin `file`: all of them, or none.

        It needs the `documents` extra. Storing the same document again in the same way adds nothing.

        Args:
            path: The file to read.
            subject: The person whom the entries are about, or `SHARED` for nobody. The default is the principal's
                subject. One of the two is required if the policy declares personal data.
            class_id: The class to store in. The default is the policy's first class.
            source: Where the document came from. The default is the file's name.
            ttl: A lifetime, as a timedelta or an ISO 8601 duration such as `P7D`. It can only shorten the class's.
            scope: Who may recall it: a list of purposes, or a dict with lists under `purposes` and `agents`.
            defer_embedding: As for `remember_many`.

        Returns:
            One entry for each page that has text. Its page number is in `metadata["page"]`.

        Raises:
            InvalidInput: An argument cannot be used, or the file is unreadable, is past a limit or has no text.
            Denied: The policy does not let the principal write this, or a screen, a quota or a blocked source refused
                it.
            Unavailable: The `documents` extra, or the OCR program that the file needs, is not installed.
        """
        from memwarden.operations.memory import batches

        shared = {"subject": subject, "class_id": class_id, "source": source, "ttl": ttl, "scope": scope}
        file = validation.path(path)
        return batches.store_document(lambda: self._batch_call("remember_document", defer_embedding), file, shared)

    def claim(
        self,
        text: str,
        *,
        evidence: Collection[object],
        origin: str = "agent",
        attribute: str | None = None,
        value: Value | None = None,
        valid_from: datetime | str | None = None,
        valid_until: datetime | str | None = None,
        class_id: str | None = None,
        key: str | None = None,
        about: str | None = None,
        review_at: datetime | str | None = None,
        confidence: float | None = None,
        rationale: str | None = None,
        tags: Collection[str] = (),
        metadata: Mapping[str, Any] | None = None,
        at: datetime | str | None = None,
        replaces: bool | str = False,
    ) -> Entry:
        """Store a claim: one statement that cites other entries as its evidence.

        The claim is about its evidence's subject. It has no more trust than its least trusted evidence, and is
        forgotten when its evidence is.

        Args:
            text: The statement.
            evidence: What supports it. Each item is an id, an `Entry`, a `Citation`, a tuple `(id, start, end)` or a
                dict `{"id": ..., "quote": ...}`.
            origin: Where the text came from: `user`, `operator`, `agent`, `tool`, `web`, `file`, `import` or `system`.
                The policy turns it into a level of trust, so never let a model choose it.
            attribute: The property that the claim states, such as `city`. Current claims that give a single-valued
                attribute different values are in conflict.
            value: The attribute's value: a string, a number or a boolean. It needs `attribute`.
            valid_from: When the claim began to be true.
            valid_until: When the claim stops being true.
            class_id: The class to store in. The default is the policy's first class, or the evidence's class if that
                has other readers.
            key: An idempotency key. A retry with the same key and arguments returns the first entry and stores nothing.
            about: The thing that has the attribute, if that is not the subject.
            review_at: When a reviewer should check the claim. The default comes from its class.
            confidence: How sure the writer is, from 0 to 1.
            rationale: Why the evidence supports the claim.
            tags: Words to filter on. They grant no access.
            metadata: JSON values to keep with the text and to filter on.
            at: When it was said or happened. The default is the time of its latest evidence.
            replaces: True to end the claim that gives the attribute another value, if the rules of replacement allow
                that. If they do not, the two conflict. Or the id of a claim that has stopped being true, with no new
                value in its place. With the origin `agent`, that only marks the claim as possibly ended.

        Returns:
            The new claim. If an equal claim is already stored, that one is returned instead, and gains the evidence. If
                a claim with later evidence has replaced it already, its `ended_at` is set.

        Raises:
            InvalidInput: An argument cannot be used, or the evidence is empty, is about two subjects or lacks a quote.
            NotFound: A cited entry does not exist, or the principal may not see it.
            Denied: The policy does not let the principal write this, or a screen, a quota or a blocked source refused
                it.
            WriteConflict: The key was used before with other arguments.

        Examples:
            >>> said = memory.remember("I live in Porto.", subject="dana", origin="user")
            >>> old = memory.claim("Lives in Porto.", evidence=[said], attribute="city", value="Porto")
            >>> said = memory.remember("I have moved to Ghent.", subject="dana", origin="user")
            >>> new = memory.claim("Lives in Ghent.", evidence=[said], attribute="city", value="Ghent", replaces=True)
            >>> memory.get(old.id).ended_by == new.id
            True
        """
        content = {"text": text, "tags": tags, "metadata": metadata}
        draft = parse_draft(content | {"origin": origin, "class_id": class_id, "key": key, "at": at})
        draft.evidence = parse_evidence(evidence)
        if not draft.evidence:
            raise InvalidInput(
                "evidence: is empty. A claim cites at least one entry; to store a plain text, remember it."
            )
        times = {"valid_from": valid_from, "valid_until": valid_until, "review_at": review_at}
        draft.statement = parse_statement(
            about=about, attribute=attribute, value=value, confidence=confidence, rationale=rationale, **times
        )
        draft.replaces = arguments.parse_replaces(replaces, draft.statement)
        with self._call("claim") as call:
            from memwarden.operations.memory import claims

            return claims.claim(call, arguments.with_whole_ids(call, draft)).entry

    def extract(self, evidence: Collection[str | Entry]) -> Extraction:
        """Ask the store's language model for claims about some entries, and store those that quote them.

        The entries' text is sent to that model, as far as the policy allows.

        Args:
            evidence: The entries or their ids. You can pass what `remember_messages` returned as it is.

        Returns:
            The claims that were stored, why other proposals were refused, and which entries were not sent.

        Raises:
            InvalidInput: An argument cannot be used.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not both recall and write, or the policy lets none of the entries be sent.
            Unavailable: No model is set up, or it failed to answer. No claim was stored.
        """
        given = validation.sequence(evidence, "evidence", limits.EVIDENCE_ENTRIES)
        # So that what remember_messages returned can be passed as it is.
        usable = [item for item in given if not is_unextractable(item)]
        ids = list(dict.fromkeys(cited.id for cited in parse_evidence(usable)))
        with self._call("extract") as call:
            from memwarden.operations.memory import claim_extraction

            result = claim_extraction.extract(call, [short_ids.expand(call, cited, "evidence") for cited in ids])
        result.withheld.extend(item.id for item in given if isinstance(item, Entry) and item.id not in ids)
        return result

    def consolidate(self, *, subject: Subject | None = None) -> Consolidation:
        """Have a language model read what users have said since the last run, and propose facts to add, replace or end.

        The model only proposes. Each fact must quote the user, and is stored as this principal's `claim` would be. The
        text is sent to the model as far as the policy allows. A run that fails can be repeated, and goes on where it
        stopped.

        Args:
            subject: The person whose conversations to read, `SHARED`, or `ANY` for everyone's, one at a time. The
                default is the principal's subject, or else everyone.

        Returns:
            What was added, replaced, ended and refused.

        Raises:
            InvalidInput: An argument cannot be used.
            Denied: The principal may not both recall and write, or the policy lets nothing be sent to a model.
            Unavailable: No model is set up, or it failed to answer. What earlier requests gave is kept.
        """
        about = validation.subject(subject)
        with self._call("consolidate") as call:
            from memwarden.operations.memory import consolidation

            return consolidation.consolidate(call, about)

    def recall(
        self,
        query: str,
        *,
        subject: Subject | None = None,
        limit: int = 10,
        max_tokens: int | None = None,
        min_trust: str | None = None,
        valid_at: datetime | str | None = None,
        where: Mapping[str, Any] | None = None,
        ref: str | None = None,
        asked_at: datetime | str | None = None,
        format: str = "entries",
    ) -> Recall:
        """Find the entries that best match a query, among those that the principal may see.

        Args:
            query: A question or some keywords.
            subject: The person whose entries to search, along with the shared ones; `SHARED` for those alone; or `ANY`
                for everyone's. The default is the principal's subject. One of the two is required if the policy
                declares personal data.
            limit: The most hits to return, up to 10,000.
            max_tokens: The most model tokens that the prompt block may take. Hits are shortened or left out to fit.
            min_trust: The least trust that a hit must have: `untrusted`, `asserted` or `verified`.
            valid_at: The time at which claims must be true. The default is now.
            where: Tests that each entry must pass, on `class`, `kind`, `origin`, `source`, `conversation`, `speaker`,
                `tags`, `at` or `metadata.NAME`. A test is a value, a list, or a dict of operators such as `gte`.
            ref: Your own id for this request. An auditor can pass it to `Audit.explain`.
            asked_at: When the query was asked, in the asker's time zone. Dates in the query are read from then. It
                filters nothing. The default is now.
            format: The form of the prompt block: `entries`, or `compact`, which takes far fewer tokens.

        Returns:
            The hits, best first, and in `text` the block to put in a prompt. If the embedder fails, the search is by
                keyword only and the answer is marked `degraded`.

        Raises:
            InvalidInput: An argument cannot be used, or a subject is required.
            Denied: The principal may not recall, or not for this subject.

        Examples:
            >>> _ = memory.remember("Standup is at 09:00.", subject="dana")
            >>> answer = memory.recall("When is standup?", subject="dana", max_tokens=400)
            >>> answer.hits[0].entry.text
            'Standup is at 09:00.'
        """
        request = arguments.parse_recall(
            self._runtime,
            query,
            subject=subject,
            limit=limit,
            max_tokens=max_tokens,
            min_trust=min_trust,
            valid_at=valid_at,
            where=where,
            asked_at=asked_at,
            format=format,
        )
        with self._call("recall", validation.optional_name(ref, "ref")) as call:
            return recall.recall(call, request)

    def context(
        self,
        query: str | None = None,
        *,
        subject: Subject | None = None,
        max_tokens: int = 1000,
        asked_at: datetime | str | None = None,
        ref: str | None = None,
    ) -> Recall:
        """Get what an agent should know for its next turn: the subject's profile, and then the hits for the query.

        The profile has the pinned entries, the current claims and the user's standing statements, such as an allergy.
        It is put together on each call from what the principal may see, and needs no language model.

        Args:
            query: The user's latest message, or a question. Without one, the answer is the profile alone.
            subject: The person whom the agent is talking to. The default is the principal's subject. One of the two is
                required if the policy declares personal data. For `SHARED` and `ANY`, the profile is of shared entries.
            max_tokens: The most model tokens that the block may take. If the profile is larger than its share of them,
                the part that bears on the query is shown.
            asked_at: When the query was asked, in the asker's time zone. Dates in the query are read from then. It
                filters nothing. The default is now.
            ref: Your own id for this request. An auditor can pass it to `Audit.explain`.

        Returns:
            In `text`, the compact block to put in a prompt. In `hits`, each entry that it shows, and why.

        Raises:
            InvalidInput: An argument cannot be used, or a subject is required.
            Denied: The principal may not recall, or not for this subject.

        Examples:
            >>> _ = memory.remember("I am allergic to peanuts.", subject="dana", origin="user")
            >>> "peanuts" in memory.context("Recommend a restaurant.", subject="dana").text
            True
        """
        request = arguments.parse_context(self._runtime, query, subject, max_tokens, asked_at)
        with self._call("context", validation.optional_name(ref, "ref")) as call:
            return recall.recall(call, request)

    def get(self, id: str) -> Entry:
        """Read one entry by its id. It may be an earlier version.

        Args:
            id: The entry's id.

        Returns:
            The entry.

        Raises:
            InvalidInput: An argument cannot be used.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not recall.
        """
        entry_id = validation.identifier(id)
        with self._call("get") as call:
            from memwarden.operations.memory import read

            entry_id = short_ids.expand(call, entry_id)
            return call.write(lambda tx: read.by_id(tx, entry_id, every_version=False))[0]

    def list(self, *, subject: Subject | None = None, where: Mapping[str, Any] | None = None) -> Iterator[Entry]:
        """Iterate over the current entries of exactly one subject, oldest first.

        Entries that are written after the listing starts are left out.

        Args:
            subject: The person whose entries to list, `SHARED`, or `ANY` for everyone's. The default is the principal's
                subject. One of the two is required if the policy declares personal data.
            where: Tests that each entry must pass, on `class`, `kind`, `origin`, `source`, `conversation`, `speaker`,
                `tags`, `at` or `metadata.NAME`. A test is a value, a list, or a dict of operators such as `gte`.

        Returns:
            An iterator that reads the entries a page at a time.

        Raises:
            InvalidInput: An argument cannot be used, or a subject is required.
            Denied: The principal may not recall, or not for this subject.
            IntegrityError: An entry is damaged. This is raised after the readable entries have been yielded.

        Examples:
            >>> _ = memory.remember("Book the venue.", subject="dana", tags=["work"])
            >>> [entry.text for entry in memory.list(subject="dana", where={"tags": "work"})]
            ['Book the venue.']
        """
        from memwarden.operations.memory import read

        about, narrowed = validation.subject(subject), arguments.parse_where(self._runtime, where)
        return read.list_entries(lambda: self._call("list"), about, narrowed)

    def history(self, id: str) -> builtins.list[Entry]:
        """Read all versions of an entry, and for a claim the values that its attribute has had before and since.

        Args:
            id: The id of any of its versions.

        Returns:
            The versions that the principal may see, oldest first. With a claim come those that it replaced or was
                replaced by, in the order in which they were true.

        Raises:
            InvalidInput: An argument cannot be used.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not recall.
        """
        entry_id = validation.identifier(id)
        with self._call("history") as call:
            from memwarden.operations.memory import read

            entry_id = short_ids.expand(call, entry_id)
            return call.write(lambda tx: read.by_id(tx, entry_id, every_version=True))

    def supersede(
        self,
        id: str,
        text: str,
        *,
        origin: str = "agent",
        evidence: Collection[object] = (),
        if_version: int | None = None,
        key: str | None = None,
        source: str | None = None,
        tags: Collection[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        value: Value | None = None,
        valid_from: datetime | str | None = None,
        valid_until: datetime | str | None = None,
        review_at: datetime | str | None = None,
        confidence: float | None = None,
        rationale: str | None = None,
        repeats: bool = False,
        where: Mapping[str, Any] | None = None,
    ) -> Entry:
        """Replace an entry with a new version, which has a new id.

        The new version keeps the subject, class, scope, conversation and any `ttl`. If it has less trust than the old
        one, it is quarantined, and replaces nothing until a reviewer approves it.

        Args:
            id: The id of the current version.
            text: The new text.
            origin: Where the text came from: `user`, `operator`, `agent`, `tool`, `web`, `file`, `import` or `system`.
                The policy turns it into a level of trust, so never let a model choose it.
            evidence: Entries that support the new text, in the forms that `claim` takes.
            if_version: Replace the entry only if this is still its version number.
            key: An idempotency key. A retry with the same key and arguments returns the first entry and stores nothing.
            source: The URL, file or tool that the text came from. A reviewer can trace and revoke entries by it.
            tags: New tags. By default the old ones are kept, unless the new origin has more trust than the old entry.
            metadata: New metadata. By default the old is kept, as tags are.
            value: The new value of a claim's attribute. The old value is not kept.
            valid_from: When the claim began to be true.
            valid_until: When the claim stops being true.
            review_at: When a reviewer should check the claim. The default comes from its class.
            confidence: How sure the writer is, from 0 to 1.
            rationale: Why the evidence supports the claim.
            repeats: Whether to give a new version also to each entry that recall shows as one hit with this one: to all
                of them, or to none. If one of those versions must be quarantined, they all are.
            where: A filter, as in `recall`, that the repeats must pass. It needs `repeats=True`.

        Returns:
            The new version of the entry that you named.

        Raises:
            InvalidInput: An argument cannot be used, or the evidence names the entry that is being replaced.
            NotFound: The entry or a cited entry does not exist, or the principal may not see it.
            Denied: The principal may not change the entry or one of its repeats, or the new text was refused.
            WriteConflict: The entry has a later version, `if_version` differs, or the key was used with other
                arguments.

        Examples:
            >>> first = memory.remember("Standup is at 09:00.", subject="dana")
            >>> memory.supersede(first.id, "Standup is at 10:30.", if_version=1).version
            2
        """
        entry_id, among = validation.identifier(id), arguments.parse_repeats(self._runtime, repeats, where)
        optional = {"tags": tags, "metadata": metadata}
        draft = parse_draft({"text": text, "origin": origin, "key": key, "source": source, **optional})
        draft.evidence = parse_evidence(evidence)
        times = {"valid_from": valid_from, "valid_until": valid_until, "review_at": review_at}
        said = parse_statement(value=value, confidence=confidence, rationale=rationale, **times)
        draft.statement = None if said == Statement() else said
        inherited = {name for name, given in optional.items() if given is None}
        version = None if if_version is None else validation.positive(if_version, "if_version")
        with self._call("supersede") as call:
            from memwarden.operations.memory import update

            draft = arguments.with_whole_ids(call, draft)
            entry_id = draft.supersedes = short_ids.expand(call, entry_id)
            update.require_other_evidence(draft, entry_id)
            return update.supersede(call, entry_id, draft, inherited, version, among)

    def forget(self, id: str, *, reason: str, repeats: bool = False, where: Mapping[str, Any] | None = None) -> None:
        """Take an entry out of every read, with its earlier versions and the claims that depend on it.

        Their content is destroyed later, as the policy says. To answer a person's request to delete their data, use
        `Privacy.erase` instead.

        Args:
            id: The entry's id.
            reason: Why. It goes into the audit log, unless the policy keeps free text out of it.
            repeats: Whether to forget also the entries that recall shows as one hit with this one: all of them, or
                none.
            where: A filter, as in `recall`, that the repeats must pass. It needs `repeats=True`.

        Raises:
            InvalidInput: An argument cannot be used.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not change the entry or one of its repeats.

        Examples:
            >>> entry = memory.remember("Keeps bees.", subject="dana")
            >>> memory.forget(entry.id, reason="She gave them up.")
            >>> memory.recall("bees", subject="dana").hits
            []
        """
        entry_id, why = validation.identifier(id), validation.reason(reason)
        among = arguments.parse_repeats(self._runtime, repeats, where)
        with self._call("forget") as call:
            from memwarden.operations.memory import forget

            forget.forget(call, short_ids.expand(call, entry_id), why, among)

    def forget_all(
        self,
        *,
        reason: str,
        subject: Subject | None = None,
        where: Mapping[str, Any] | None = None,
        only_held: bool = False,
    ) -> int:
        """Forget every entry that `list` would yield: all of them, or none.

        Quarantined and archived entries that match are forgotten too, but are not counted.

        Args:
            reason: Why. It goes into the audit log, unless the policy keeps free text out of it.
            subject: The person whose entries to forget, `SHARED`, or `ANY` together with `where`. The default is the
                principal's subject. One of the two is required if the policy declares personal data.
            where: Tests that each entry must pass, on `class`, `kind`, `origin`, `source`, `conversation`, `speaker`,
                `tags`, `at` or `metadata.NAME`. A test is a value, a list, or a dict of operators such as `gte`.
            only_held: Whether to forget only the matches that are quarantined. It has nothing to do with legal holds.

        Returns:
            How many of the forgotten entries `list` would have yielded.

        Raises:
            InvalidInput: An argument cannot be used, a subject is required, or the subject is `ANY` without `where`.
            Denied: The principal may not change one of the entries.
        """
        about, narrowed, why = (
            validation.subject(subject),
            arguments.parse_where(self._runtime, where),
            validation.reason(reason),
        )
        only_quarantined = validation.flag(only_held, "only_held")
        with self._call("forget_all") as call:
            from memwarden.operations.memory import forget

            return forget.forget_all(call, about, narrowed if where else None, only_quarantined, why)

    def signal(self, event: str, *, subject: Subject | None = None, conversation: str | None = None) -> None:
        """Report an event, which starts the clock of the retention rules that wait for it.

        Args:
            event: The event's name as the policy has it, such as `conversation_closed`.
            subject: The person whose entries it concerns. The default is the principal's subject. With neither, a
                `conversation` reaches its entries about every subject.
            conversation: Limits the event to this conversation's entries. It is required for `conversation_closed`.

        Raises:
            InvalidInput: An argument cannot be used, or a subject or a conversation is required.
            Denied: The principal may not change entries, or not this subject's.

        Examples:
            >>> memory.signal("conversation_closed", subject="dana", conversation="chat-17")
        """
        name, about = validation.name(event, "event"), validation.subject(subject)
        conversation_id = validation.optional_name(conversation, "conversation")
        if name == CONVERSATION_CLOSED and conversation_id is None:
            raise InvalidInput("conversation: is required. Say which one has closed.")
        with self._call("signal") as call:
            call.write(lambda tx: signals.signal(tx, name, about, conversation_id))

    def pin(self, id: str) -> Entry:
        """Put an entry first in the profile, and exempt it from being summarised or evicted.

        It still expires, and can still be forgotten. A pin does not bring an untrusted entry into the profile.

        Args:
            id: The entry's id.

        Returns:
            The entry, with `pinned` set.

        Raises:
            InvalidInput: An argument cannot be used.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not change the entry, or the quota of pins is used up.
            WriteConflict: The entry has a later version.
        """
        return self._pin("pin", validation.identifier(id))

    def unpin(self, id: str) -> Entry:
        """Let a pinned entry be summarised or evicted again.

        Args:
            id: The entry's id.

        Returns:
            The entry, with `pinned` cleared.

        Raises:
            InvalidInput: An argument cannot be used.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not change the entry.
            WriteConflict: The entry has a later version.
        """
        return self._pin("unpin", validation.identifier(id))

    def _pin(self, operation: str, entry_id: str) -> Entry:
        with self._call(operation) as call:
            from memwarden.operations.memory import update

            entry_id = short_ids.expand(call, entry_id)
            return call.write(lambda tx: update.pin(tx, entry_id, operation == "pin"))

    def request_promotion(self, id: str, *, trust: str, reason: str) -> str:
        """Ask a reviewer to raise an entry's trust. An unanswered request expires after seven days.

        Args:
            id: The entry's id.
            trust: The trust to ask for: `asserted` or `verified`.
            reason: Why, for the reviewer to read.

        Returns:
            The request's id. Asking for the same again returns the id of the open request.

        Raises:
            InvalidInput: An argument cannot be used, the entry has that trust already, or 100 requests are open.
            NotFound: There is no such entry, or the principal may not see it.
            Denied: The principal may not change the entry.
            WriteConflict: The entry has a later version.
        """
        entry_id, level, why = (
            validation.identifier(id),
            validation.member(Trust, trust, "trust"),
            validation.reason(reason),
        )
        with self._call("request_promotion") as call:
            from memwarden.operations.memory import access_requests

            entry_id = short_ids.expand(call, entry_id)
            return call.write(lambda tx: access_requests.promotion(tx, entry_id, level, why))

    def request_access(
        self,
        class_id: str,
        *,
        reason: str,
        subject: Subject | None = None,
        duration: timedelta | str | None = None,
        break_glass: bool = False,
    ) -> str:
        """Ask a reviewer to let this principal read one class of one subject's entries for a time.

        Args:
            class_id: The class to read.
            reason: Why, for the reviewer to read.
            subject: The person whose entries to read, `SHARED` or `ANY`. The default is the principal's subject.
            duration: For how long, as a timedelta or an ISO 8601 duration. The default is the longest that the policy
                allows.
            break_glass: Whether this is a request for emergency access, which raises an alert.

        Returns:
            The request's id. Asking for the same again returns the id of the open request.

        Raises:
            InvalidInput: An argument cannot be used, the duration is too long, or 100 requests are open.
            Denied: The class needs no approval, break-glass access is not enabled, or the principal may not ask about
                this subject.
        """
        from memwarden.operations.review import grants

        terms = grants.Terms.parse(class_id, subject, reason, duration, break_glass)
        with self._call("request_access") as call:
            return call.write(lambda tx: grants.request(tx, terms))
