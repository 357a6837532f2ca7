"""Wraps any embedder, checks what it returns, and quantises its vectors to int8 with the model's identity."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwarden.model import limits, pacing
from memwarden.model.errors import InvalidInput, Unavailable
from memwarden.retrieval import language
from memwarden.retrieval.hosted_model import HostedModel
from memwarden.retrieval.local_model import DefaultModel, LocalModel

_MODEL_ATTRIBUTES = ("model", "model_name", "model_id", "deployment")
_PROBE = "memwarden tells models apart by this sentence."


class Embedded(NamedTuple):
    model: str  # name and dimensions: vectors are compared only when this is equal
    vectors: NDArray[np.int8]


class Stopped(BaseException):
    """Work in the background was told to end. It is no failure of the embedder."""


class Embedder:
    def __init__(self, given: Any) -> None:
        methods = ("embed_documents", "embed_query")
        if given is not None and not all(callable(getattr(given, method, None)) for method in methods):
            raise InvalidInput("embedder: needs the methods embed_documents(texts) and embed_query(text).")
        default = DefaultModel()
        if given is None and default.setting.lower() != "none":
            given = HostedModel.from_environment()
        self.is_hosted = isinstance(given, HostedModel)  # if so, the policy says what it may be sent
        self._model: Callable[[], Any] = default.get if given is None else lambda: given
        self._set_to_english = given is None and default.setting.lower() in ("", "english")
        self._name: str | None = None
        self._local: LocalModel | None = None  # once it has been used
        self._pinned_name = default.pinned_name if given is None else None
        self._stop: Callable[[], bool] | None = None

    def name(self) -> str | None:
        """The model's name, if possible without running it. None if this process has no model that works."""
        if self._name is None and self._pinned_name is None:
            try:
                self._name = _name_of(self._model())
            except Exception:  # noqa: BLE001 - whoever embeds with it is told the cause
                return None
        return self._name or self._pinned_name

    def in_background(self, stop: Callable[[], bool]) -> Embedder:
        """The same, except that a local model takes one core, and that it raises `Stopped` once told to."""
        other = copy.copy(self)
        other._stop = stop
        return other

    def documents(self, texts: Sequence[str]) -> Embedded:
        def embed(model: Any) -> Any:
            if self._stop is None:
                return model.embed_documents(list(texts))
            vectors = []
            for piece in [[text] for text in texts] if self._local else [list(texts)]:
                if self._stop():
                    raise Stopped
                vectors.extend(model.embed_documents(piece))
            return vectors

        return self._embed(len(texts), embed)

    def query(self, text: str) -> Embedded:
        return self._embed(1, lambda model: [model.embed_query(text)])

    @property
    def is_english(self) -> bool:
        """Whether the model reads only English, as far as can be said without loading it."""
        return self._local.is_english if self._local else self._set_to_english

    def misfits(self, text: str) -> bool:
        """Whether a text that was embedded is in a language that the model is known not to read."""
        if self._local is not None:
            return self._local.misfits(text)
        return language.reads_only_english(self._name) and language.is_not_english(text)

    def identity(self) -> str:
        return self.documents([_PROBE]).model

    def _embed(self, count: int, call: Callable[[Any], Any]) -> Embedded:
        """Raises Unavailable with a cause that is safe to log: the embedder's own message may quote the text."""
        pacing.give_way()
        model = self._model()
        self._local = model if isinstance(model, LocalModel) else None
        if self.is_hosted or (self._local and count > 1):  # one text is computed on this thread
            pacing.before_waiting()
        try:
            vectors = np.asarray(call(model), dtype=np.float32)
            self._name = self._name or _name_of(model)
            declared = getattr(model, "dimensions", None)
        except Exception as error:
            if self.is_hosted and isinstance(error, Unavailable):
                raise
            raise Unavailable(f"the embedder raised {type(error).__name__}") from None
        if vectors.ndim != 2 or len(vectors) != count or not 0 < vectors.shape[1] <= limits.EMBEDDING_DIMENSIONS:
            raise Unavailable("the embedder did not return one vector for each text")
        if isinstance(declared, int) and declared != vectors.shape[1]:
            raise Unavailable(f"the embedder declares {declared} dimensions and returned {vectors.shape[1]}")
        peaks = np.maximum.reduce(np.abs(vectors), axis=1, keepdims=True, initial=1e-30)
        if not math.isfinite(np.maximum.reduce(peaks, axis=None)):
            raise Unavailable("the embedder returned numbers that are not finite")
        # Each vector is scaled on its own, which leaves its direction, and so every cosine, almost unchanged.
        return Embedded(f"{self._name}/{vectors.shape[1]}", np.rint(vectors * (127 / peaks)).astype(np.int8))


def _name_of(model: Any) -> str:
    """A stable name for the model, which tells whether stored vectors came from it.

    A LangChain embedder has no `name`, so its class and model setting are used. Without such a setting, a hash of the
    vector that it gives for a fixed sentence is used.
    """
    if isinstance(name := getattr(model, "name", None), str) and name:
        return name
    settings = [value for attribute in _MODEL_ATTRIBUTES if isinstance(value := getattr(model, attribute, None), str)]
    if not settings:
        signs = np.asarray(model.embed_query(_PROBE), dtype=np.float32)
        strongest = np.argsort(-np.abs(signs), kind="stable")[:16]
        settings = [
            hashlib.sha256(np.stack([strongest, signs[strongest] > 0]).astype("<i4").tobytes()).hexdigest()[:12]
        ]
    return f"{type(model).__name__}:{settings[0]}"
