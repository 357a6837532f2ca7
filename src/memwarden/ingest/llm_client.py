"""Asks a language model: the host's function, or an OpenAI-compatible endpoint. No error holds content or a secret."""

from __future__ import annotations

import functools
import inspect
import ipaddress
import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from memwarden.ingest import llm_failures
from memwarden.model import limits, pacing
from memwarden.model.errors import InvalidInput, NotSetUp, Unavailable

if TYPE_CHECKING:
    import ssl

Messages = list[dict[str, str]]
Llm = Callable[[Messages], str]

log = logging.getLogger("memwarden")

_ATTEMPTS = 4  # of one request, while the endpoint asks for a wait
_IS_ASYNC = "is asynchronous. Give a plain function: it is called on a worker thread, also by AsyncStore."
_THINKING_STARTS = re.compile(r"<(think|thinking|thought)>")
_THINKING_ENDS = re.compile(r"</(think|thinking|thought)>")


class Model(Protocol):
    name: str

    @property
    def refuses_schemas(self) -> bool:
        """Is it asked without a schema, since it refused one?"""

    def complete(self, messages: Messages, schema: dict[str, Any] | None = None) -> str:
        """The text of the reply, without the model's reasoning.

        `schema` is sent in strict mode, so each of its objects must require all of its properties and allow no others.
        Not every model obeys it: the messages must ask for the form too, and the caller must check the reply.
        """


def model_for(llm: Llm | None) -> Model:
    return Endpoint() if llm is None else _Function(llm)


def check_function(llm: object) -> None:
    if llm is not None and not callable(llm):
        raise InvalidInput(f"llm: expected a function, got {type(llm).__name__}.")
    if inspect.iscoroutinefunction(llm) or inspect.iscoroutinefunction(type(llm).__call__):
        raise InvalidInput(f"llm: {_IS_ASYNC}")


def _answer(reply: str) -> str:
    """Only reasoning that comes first is removed, because the answer may quote a user who wrote such a tag."""
    reply = reply.strip()
    # Some chat templates write the opening tag themselves, so that the reply has only the closing one.
    while not reply.startswith(("{", "[", "```")) and (end := _THINKING_ENDS.search(reply)):
        reply = reply[end.end() :].lstrip()
    if _THINKING_STARTS.match(reply):
        raise Unavailable(f"The model's reply was cut off while it was reasoning. {llm_failures.CONTEXT_ADVICE}")
    if not reply:
        raise Unavailable(f"The model's reply is empty, as when its context overflows. {llm_failures.CONTEXT_ADVICE}")
    return reply


def _too_large(most: int) -> Unavailable:
    return Unavailable(f"The model's reply is over {most:,} bytes.")


class _Function:
    """The function that was given to `Store.open`."""

    refuses_schemas = False

    def __init__(self, llm: Llm) -> None:
        self._llm = llm
        self.name = f"function {getattr(llm, '__name__', type(llm).__name__)}"

    def complete(self, messages: Messages, schema: dict[str, Any] | None = None) -> str:
        try:
            reply: object = self._llm([dict(message) for message in messages])
        except Exception as error:  # noqa: BLE001 - raised as ours, since its text may quote the request or a key
            status = getattr(error, "status_code", None)
            cause = type(error).__name__ + (f" (HTTP {status})" if isinstance(status, int) else "")
            raise Unavailable(f"The llm function raised {cause}. Catch it there to see its message.") from None
        if inspect.iscoroutine(reply):
            reply.close()
        if inspect.isawaitable(reply):
            raise NotSetUp(f"The llm function {_IS_ASYNC}")
        if not isinstance(reply, str):
            raise Unavailable(f"The llm function returned {type(reply).__name__}. It must return the reply's text.")
        if len(reply) > limits.EXTRACTOR_REPLY_BYTES:
            raise _too_large(limits.EXTRACTOR_REPLY_BYTES)
        return _answer(reply)


def _is_local(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _proxy_for(host: str) -> str | None:
    """The proxy that HTTPS_PROXY and NO_PROXY, or the system's settings, give for the host."""
    import urllib.request

    proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get("https")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the header asks for, as a number or as a date."""
    asked = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", asked):
        return float(asked)
    import email.utils

    date = email.utils.parsedate_tz(asked)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date and date[0] < 10_000 else None


class _Response(NamedTuple):
    kind: llm_failures.Kind
    status: int
    body: str
    retry_after: float | None

    def failure(self) -> Unavailable:
        known = llm_failures.known_cause(self.status, self.body, self.kind)
        return known or llm_failures.other_refusal(self.status, self.kind)

    def text(self) -> str:
        if not 200 <= self.status < 300:
            raise self.failure()
        try:
            choice = json.loads(self.body)["choices"][0]
            message, finish = choice["message"], choice.get("finish_reason")
            content, refusal = message.get("content"), message.get("refusal")
            if isinstance(content, list):  # chunks, of which some may be reasoning
                content = "".join(chunk["text"] for chunk in content if chunk.get("type", "text") == "text")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self.failure() from None  # some servers send their errors with the status 200
        if finish == "length":
            raise Unavailable(f"The model's reply was cut off at its limit of tokens. {llm_failures.CONTEXT_ADVICE}")
        if finish == "content_filter" or refusal:
            raise Unavailable("The model, or its provider's content filter, declined to answer.")
        if not isinstance(content, str):
            raise llm_failures.other_refusal(self.status)
        return _answer(content)


class Api:
    """One route of an OpenAI-compatible endpoint. Chat completions and hosted embeddings both go through it."""

    def __init__(self, kind: llm_failures.Kind, url: str, seconds: float, reply_bytes: int) -> None:
        self._kind, self._reply_bytes = kind, reply_bytes
        try:
            parts = urlsplit(url)
            self.seconds = float(os.environ.get(f"{kind.variables}_TIMEOUT") or seconds)
        except ValueError:
            raise InvalidInput(f"{kind.variables}_URL must be a URL, and {kind.variables}_TIMEOUT a number.") from None
        local = _is_local(parts.hostname or "")
        if parts.scheme != "https" and not (parts.scheme == "http" and local):
            raise InvalidInput(f"{kind.variables}_URL: must begin with https://, unless the model is on this machine.")
        self._url = parts._replace(path=parts.path.rstrip("/").removesuffix(kind.path) + kind.path).geturl()
        self._proxy = None if local else _proxy_for(parts.netloc)

    @functools.cached_property
    def _trusted(self) -> ssl.SSLContext:
        """The system's certificate authorities, which include a company's own. They are slow to load."""
        import ssl

        return ssl.create_default_context()

    def send(self, body: Mapping[str, Any]) -> _Response:
        """Post, and again after each wait that the endpoint asks for, while the waits fit in the timeout."""
        pacing.before_waiting()
        encoded, patience = json.dumps(body).encode(), self.seconds
        for attempt in range(_ATTEMPTS - 1):
            response = self._post(encoded)
            wait = 2.0**attempt if response.retry_after is None and response.status == 429 else response.retry_after
            passing = response.status == 429 or response.status >= 500
            if wait is None or not passing or isinstance(response.failure(), NotSetUp):
                return response
            if wait > patience:
                raise Unavailable(
                    f"{response.failure()} A wait of {wait:.0f} s would pass {self._kind.variables}_TIMEOUT."
                )
            time.sleep(wait)
            patience -= wait
        return self._post(encoded)

    def _post(self, body: bytes) -> _Response:
        """Use httpx's transport without its client, so that no redirect is followed and the URL is not logged."""
        import importlib.metadata

        import httpx  # here, as most programs never call a model

        variables = self._kind.variables
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json",
            "Accept-Encoding": "identity",  # so that the limit on the reply's size also limits memory
            "User-Agent": f"memwarden/{importlib.metadata.version('memwarden')}",
        }
        if key := os.environ.get(f"{variables}_KEY", "").strip():
            if not (key.isascii() and key.isprintable()):  # httpx would quote the key in its debug log
                raise Unavailable(f"{variables}_KEY has a character that cannot be sent, such as a line break.")
            headers["Authorization"] = f"Bearer {key}"
        timeout = {"timeout": httpx.Timeout(self.seconds).as_dict()}
        deadline, reply = time.monotonic() + self.seconds, bytearray()
        try:
            request = httpx.Request("POST", self._url, headers=headers, content=body, extensions=timeout)
            with (
                httpx.HTTPTransport(verify=self._trusted, proxy=self._proxy) as transport,
                closing(transport.handle_request(request)) as response,
            ):
                for chunk in response.iter_raw():
                    reply += chunk
                    if len(reply) > self._reply_bytes:
                        raise _too_large(self._reply_bytes)
                    if time.monotonic() > deadline:
                        raise TimeoutError
        except (TimeoutError, httpx.TimeoutException):
            raise Unavailable(f"The model timed out after {self.seconds:g} s ({variables}_TIMEOUT).") from None
        # ImportError: the proxy is a SOCKS one, which needs another package.
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, OverflowError, ImportError) as error:
            raise llm_failures.unreachable(error, self._kind) from None
        return _Response(
            self._kind, response.status_code, reply.decode("utf-8-sig", "replace"), _retry_after(response.headers)
        )


class Endpoint:
    """The model that the MEMWARDEN_LLM_ variables name."""

    def __init__(self) -> None:
        url, self.name = (os.environ.get(name, "").strip() for name in ("MEMWARDEN_LLM_URL", "MEMWARDEN_LLM_MODEL"))
        if not (url and self.name):
            raise NotSetUp(
                "No model is set up. Set MEMWARDEN_LLM_URL (ending in /v1) and MEMWARDEN_LLM_MODEL, "
                "or give Store.open a function as llm."
            )
        self._api = Api(llm_failures.CHAT, url, limits.EXTRACTOR_SECONDS, limits.EXTRACTOR_REPLY_BYTES)
        self.refuses_schemas = False

    def complete(self, messages: Messages, schema: dict[str, Any] | None = None) -> str:
        plain = {"model": self.name, "messages": messages, "stream": False}
        if schema is None or self.refuses_schemas:
            return self._api.send(plain).text()
        # LM Studio and Anthropic refuse `json_object`, and Anthropic a schema that is not strict.
        form = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        response = self._api.send(plain | {"response_format": form})
        if response.status in (400, 422, 500, 501) and (
            re.search("response_format|json_schema", response.body)
            or (response.status < 500 and not llm_failures.known_cause(response.status, response.body))
        ):
            reply = self._api.send(plain).text()
            self.refuses_schemas = True
            log.warning("The model's endpoint refused a JSON schema, so the model was asked without one.")
            return reply
        return response.text()
