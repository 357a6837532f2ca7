"""What must hold of every route. The routes are read from the application, so a new one cannot be missed."""

import base64
import inspect
import itertools
import json
import re
from types import SimpleNamespace
from typing import get_type_hints

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from serving import lasting_store, serving
from support import AGENT, agent

from memwarden import MemwardenError, Principal
from memwarden.interfaces.http import problems
from memwarden.interfaces.http.operations import OPERATIONS
from memwarden.operations.admin.tokens import Bearer

SECRET = "Dana keeps bees on the roof"
ROLES = {
    "memory": ["runtime"],
    "review": ["reviewer"],
    "privacy": ["privacy-officer"],
    "audit": ["security-audit"],
    "maintenance": ["operator"],
    "sync": ["runtime"],
    "tokens": [],  # the policy lets no role mint
}
EVERY_ROLE = sorted({role for roles in ROLES.values() for role in roles})
CONFORMANCE = ["status_code_conformance", "content_type_conformance", "response_schema_conformance"]
ODD = ["a\0b", "\ud800", 10**30, float("nan"), [], ["a\0"], {"a\0": "\0"}, "9999-12-31T23:59:59-23:00"]
OUTSIDE_V1 = {"/": 303, "/healthz": 200, "/readyz": 200, "/servingz": 200, "/openapi.json": 200, "/metrics": 401}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with lasting_store(tmp_path_factory, "multi-tenant") as store, serving(store) as served:
        yield served


def caller(tenant, roles=EVERY_ROLE, id="caller"):
    return Principal(id, roles=roles, tenant=tenant, purpose="support")


def routes(served):
    found = [route for route in served.app.routes if route.path.startswith("/v1/")]
    assert {route.path for route in found} == {path for path in served.app.openapi()["paths"] if "/v1/" in path}
    assert len(found) > 50
    return [(method, route.path) for route in found for method in route.methods - {"HEAD"}]


@pytest.fixture(scope="module")
def victim(served):
    return victim_in(served)


def victim_in(served):
    owner, store = caller("acme", id="owner"), served.store
    entry = store.memory(owner).remember(SECRET, subject="dana", source="diary", conversation="c1")
    hold = store.privacy(owner).hold(case="c", reason="r", entry=entry.id)
    receipt = store.privacy(owner).erase("ravi", reason="r")
    recall = store.memory(owner).recall("bees", subject="dana", ref="answer")
    restriction = store.privacy(owner).restrict("lee", reason="r")
    by_method = {"release": hold.id, "export_hold": hold.id, "receipt": receipt.id, "prove": recall.id}
    return SimpleNamespace(owner=owner, entry=entry, hold=hold, ids=by_method | {"lift": restriction})


def aimed_at(victim, served, path):
    """A well-formed body that names the victim's things wherever it can."""
    document, method = served.app.openapi(), path.rpartition("/")[2]
    schema = next(iter(document["paths"][path].values()))["requestBody"]["content"]["application/json"]["schema"]
    values = {
        **dict.fromkeys(("text", "query", "reason", "case", "name", "principal", "event"), "bees"),
        "id": victim.ids.get(method, victim.entry.id),
        "keep": victim.entry.id,
        "evidence": [victim.entry.id],
        "id_or_ref": "answer",
        "subject": "dana",
        "source": "diary",
        "class_id": victim.entry.class_id,
        "trust": "verified",
        "roles": ["runtime"],
        "rows": [{"text": "bees", "subject": "dana"}],
        "messages": [{"role": "user", "content": "bees"}],
        "content": base64.b64encode(b"no document").decode(),
        **dict.fromkeys(("erased_to", "synced_to", "position", "at"), 0),
        "replica": victim.hold.id[:-12] + "0" * 12,
        "lease": 10**9,
        "strategy": "none",
        "ids": [victim.entry.id],
    }
    names = {*schema.get("required", ()), *({"subject", "source"} & schema["properties"].keys())}
    return {name: values[name] for name in names}


def test_no_token_a_false_one_and_the_wrong_role_get_nothing(served, victim):
    nobody = served.http()
    others = {name: served.http(caller("acme", sorted({*EVERY_ROLE} - {*own}))) for name, own in ROLES.items()}
    forged = {"Authorization": f"Bearer {served.token(victim.owner)[:-2]}zz"}
    for method, path in routes(served):
        body = aimed_at(victim, served, path)
        answers = [
            nobody.request(method, path, json=body),
            nobody.request(method, path, json=body, headers=forged),
            others[path.split("/")[2]].request(method, path, json=body),
        ]
        assert [(answer.status_code, answer.json()["title"]) for answer in answers] == [
            (401, "Denied"),
            (401, "Denied"),
            (403, "Denied"),
        ], (path, answers[-1].text)
        assert answers[0].headers["WWW-Authenticate"] == "Bearer"
        assert {answer.headers["Content-Type"] for answer in answers} == {"application/problem+json"}


def test_another_tenant_with_every_role_sees_and_changes_nothing(served, victim):
    owner, stranger = served.http(victim.owner), served.http(caller("globex"))
    for path in ("memory/get", "memory/recall", "memory/list", "review/trace", "privacy/export", "privacy/export_hold"):
        assert SECRET in owner.post(f"/v1/{path}", json=aimed_at(victim, served, f"/v1/{path}")).text
    for method, path in routes(served):
        body = aimed_at(victim, served, path)
        answer = stranger.request(method, path, json=body)
        assert answer.status_code < 500, path
        leaks = [
            secret for secret in (SECRET, victim.entry.id, victim.hold.id, "acme", '"owner"') if secret in answer.text
        ]
        assert not leaks, path
        assert "id" not in body or answer.status_code == 404, path
    assert served.store.memory(victim.owner).history(victim.entry.id) == [victim.entry]
    assert served.store.privacy(victim.owner).holds() == [victim.hold]


def test_outside_v1_there_are_only_the_known_routes(served):
    own_tests = ("/v1/", "/console", "/mcp")
    paths = [route.path for route in served.app.routes if not route.path.startswith(own_tests)]
    assert {path: served.http().get(path).status_code for path in paths} == OUTSIDE_V1


def test_the_table_has_every_method_of_every_handle(served):
    for name, operations in OPERATIONS.items():
        handle = getattr(served.store, name)(AGENT)
        assert set(operations) == {method for method in dir(handle) if not method.startswith("_")}
        for method, operation in operations.items():
            parameters = inspect.signature(getattr(handle, method)).parameters.values()
            assert operation.positional == tuple(
                parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY
            )
            assert (operation.returns or type(None)) == get_type_hints(getattr(handle, method))["return"]


@pytest.mark.both_databases
def test_an_odd_value_of_any_argument_is_the_callers_fault(backend, store_with):
    with serving(store_with(profile="multi-tenant")) as served:
        victim, tried = victim_in(served), 0
        for route in (route for route in served.app.routes if re.match(f"/v1/({'|'.join(OPERATIONS)})/", route.path)):
            body, answering = aimed_at(victim, served, route.path), route.endpoint
            principal = caller(None) if "maintenance" in route.path else victim.owner
            for name, value in itertools.product(answering._arguments, ODD):
                tried += 1
                try:  # without HTTP, which would treble the cost
                    answering._call(Bearer(principal, principal), json.dumps(body | {name: value}).encode(), None)
                except MemwardenError as error:
                    assert problems.describe(error)["status"] < 500, (route.path, name, value)
    assert tried > 1_000


@pytest.mark.slow
def test_schemathesis_finds_no_5xx_and_no_answer_outside_the_schema(served, victim, long):
    """Bodies that break the schema are slow to make, so they come with --long. The test above has such."""
    modes = list(schemathesis.GenerationMode) if long else [schemathesis.GenerationMode.POSITIVE]
    schema = schemathesis.openapi.from_url(f"{served.url}/openapi.json")
    schema.validate()
    checks = [schemathesis.checks.not_a_server_error, *schemathesis.checks.CHECKS.get_by_names(CONFORMANCE)]
    tokens = {"maintenance": served.token(caller(None))}
    for operation in (parsed.ok() for parsed in schema.get_all_operations()):
        token = tokens.get(operation.tags[0]) or served.token(agent(roles=EVERY_ROLE, tenant="fuzzed"))

        @settings(max_examples=25 if long else 3, phases=[Phase.generate])
        @given(st.one_of(operation.as_strategy(mode) for mode in modes))
        def answers(case):
            case.call_and_validate(headers={"Authorization": f"Bearer {token}"}, checks=checks)  # noqa: B023

        answers()
