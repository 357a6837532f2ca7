"""Names the cause of a failed request to a model. A server's own words may quote the request, so none is passed on."""

from __future__ import annotations

import re
from typing import NamedTuple

from memwarden.model.errors import NotSetUp, Unavailable
from memwarden.model.patterns import later

_TOO_LONG = later(
    r"context[ _](length|size|window)|(prompt|input) is too long|too many tokens|maximum number of tokens", re.I
)
_NO_SUCH_MODEL = later(
    r"model_not_found|(unknown|invalid|no such) model|no models? (is |are )?loaded|\bmodel: "
    r"|\bmodel\b.{0,200}?(not found|not exist)",
    re.I,
)
_NO_CREDIT = later(r"insufficient[ _](quota|balance|credits)|credit balance", re.I)
_WRONG_KEY = later(r"(invalid|incorrect|valid)[ _](x-)?api[ _-]key|api key not valid", re.I)

CONTEXT_ADVICE = "Load the model with a context of at least 16,000 tokens."


class Kind(NamedTuple):
    """A kind of endpoint, as its failures are explained."""

    variables: str  # how the names of its settings begin
    path: str
    answer: str
    context_advice: str


CHAT = Kind("MEMWARDEN_LLM", "/chat/completions", "a chat completion", CONTEXT_ADVICE)


def known_cause(status: int, body: str, kind: Kind = CHAT) -> Unavailable | None:
    """The failure that a status and an error's text stand for. Servers agree on neither, so both are read."""
    answered = f"(HTTP {status})"
    if status == 402 or _NO_CREDIT.search(body):
        return NotSetUp(f"The account at the model's endpoint has no credit left {answered}.")
    if status == 429:
        return Unavailable(f"The model's endpoint is limiting the rate of requests {answered}. Try again later.")
    if status == 401 or _WRONG_KEY.search(body):
        return NotSetUp(f"The model's endpoint refused the key {answered}. Check {kind.variables}_KEY.")
    if status == 403:
        return NotSetUp(
            f"The endpoint forbids the request {answered}. Check that {kind.variables}_KEY may use the model."
        )
    if status == 413 or _TOO_LONG.search(body):
        return Unavailable(f"The request is too long for the model's context {answered}. {kind.context_advice}")
    if status < 500 and _NO_SUCH_MODEL.search(body):
        return NotSetUp(f"The endpoint does not have that model {answered}. Check {kind.variables}_MODEL.")
    return None


def other_refusal(status: int, kind: Kind = CHAT) -> Unavailable:
    if 300 <= status < 400:
        advice = f"Redirects are not followed, so put the final address in {kind.variables}_URL."
    elif status in (200, 404, 405):
        advice = f"It did not answer with {kind.answer}. Check {kind.variables}_URL, which usually ends in /v1."
    elif status >= 500:
        advice = "It has failed, is overloaded or is still loading the model. See its own log."
    else:
        advice = "It refused the request. See its own log."
    return Unavailable(f"The model's endpoint answered HTTP {status}. {advice}")


def _innermost(error: BaseException) -> BaseException:
    """The socket's or TLS's own error, where httpx has wrapped one."""
    inner = error.__cause__ or error.__context__
    return error if isinstance(error, OSError) or inner is None else _innermost(inner)


def unreachable(error: BaseException, kind: Kind) -> Unavailable:
    import socket
    import ssl

    causes: dict[type[OSError], str] = {
        ssl.SSLCertVerificationError: "Its TLS certificate is not trusted. SSL_CERT_FILE can name your own authority.",
        ssl.SSLError: "The TLS handshake failed. Check whether it speaks HTTPS on that port.",
        ConnectionRefusedError: "The connection was refused. Check that it is running, and the port in {}_URL.",
        socket.gaierror: "Its host name is unknown. Check {}_URL.",
    }
    cause = _innermost(error)
    advice = (advice.format(kind.variables) for known, advice in causes.items() if isinstance(cause, known))
    return Unavailable(
        f"The model's endpoint cannot be reached ({type(cause).__name__}). "
        + next(advice, "Check that it is running, and any proxy in HTTPS_PROXY.")
    )
