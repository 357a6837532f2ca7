"""The built-in embedders: an English one on ONNX Runtime, which is the default, and a multilingual one."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memwarden.model.errors import Unavailable
from memwarden.retrieval import language
from memwarden.retrieval.bert import Bert
from memwarden.retrieval.model_files import BERT_FILES, TOKENIZER, OnDemand, Pinned, Tokenizer, digests

ENGLISH = Pinned(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    {
        TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
        "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    },
)
MULTILINGUAL = Pinned(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    {
        TOKENIZER: "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
        "config.json": "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e",
        "model.safetensors": "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    },
)
_ENGLISH_NAME = "all-MiniLM-L6-v2-int8"
_NAMES = {
    tuple(ENGLISH.sha256.values()): _ENGLISH_NAME,
    tuple(MULTILINGUAL.sha256.values()): "paraphrase-multilingual-MiniLM-L12-v2",
}
_PINNED = {"": ENGLISH, "english": ENGLISH, "multilingual": MULTILINGUAL}
_MODEL_TOKENS = 256
_QUERY_CHARS = 4_096  # far more than the model reads


def _onnx(weights: Path) -> Callable[[list[int]], NDArray[np.float32]]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # From a path it loads sooner, but the runtime cannot take every name.
    source = str(weights) if str(weights).isascii() else weights.read_bytes()
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    inputs = [given.name for given in session.get_inputs()]

    def states(ids: list[int]) -> NDArray[np.float32]:
        batch = np.array([ids], dtype=np.int64)
        feed = {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": np.zeros_like(batch)}
        return np.asarray(session.run(None, {name: feed[name] for name in inputs})[0][0])

    return states


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Shared by all calls. On Linux, where a thread has a priority of its own, it gives way to them."""
    lower = functools.partial(os.nice, 10) if sys.platform == "linux" else None
    return ThreadPoolExecutor(threads, "memwarden-model", lower)


def _meanwhile(load: Callable[[], Tokenizer]) -> Future[Tokenizer]:
    """Not in a pool, which takes no work once the main thread has ended."""
    future = Future[Tokenizer]()

    def run() -> None:
        try:
            future.set_result(load())
        except BaseException as error:  # noqa: BLE001 - raised by `result`
            future.set_exception(error)

    threading.Thread(target=run, name="memwarden-tokenizer", daemon=False).start()
    return future


class LocalModel:
    """A sentence model with mean pooling. Its files are a tokenizer and either an ONNX graph or a BERT's two."""

    def __init__(self, files: Sequence[Path], checksums: Sequence[str]) -> None:
        tokenizer, *model = files
        is_onnx = len(model) == 1
        own_name = f"{'onnx' if is_onnx else 'bert'}-{hashlib.sha256(''.join(checksums).encode()).hexdigest()[:16]}"
        self.name = _NAMES.get(tuple(checksums), own_name)
        loading = _meanwhile(lambda: Tokenizer(tokenizer))  # mostly outside Python's lock
        self._states = _onnx(*model) if is_onnx else Bert(*model).states
        self._tokenizer = loading.result()
        self._threads = min(os.cpu_count() or 1, 8) if is_onnx else 1  # NumPy has threads of its own
        self.dimensions = len(self.embed_query("probe"))

    def embed_query(self, text: str) -> NDArray[np.float32]:
        ids = self._tokenizer.ids(text[:_QUERY_CHARS])
        states = self._states(ids if len(ids) <= _MODEL_TOKENS else ids[: _MODEL_TOKENS - 1] + ids[-1:])
        return np.asarray(states.mean(axis=0), dtype=np.float32)

    def embed_documents(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        # One text a run: in a batch, a quantised vector depends on its neighbours, which a reader may not be shown.
        if len(texts) == 1:
            return [self.embed_query(texts[0])]
        pool, most = _pool(os.getpid(), self._threads), 4 * self._threads
        running: list[Future[NDArray[np.float32]]] = []
        for text in texts:
            running.append(pool.submit(self.embed_query, text))
            if len(running) > most:  # so that another call's few texts do not wait behind all of these
                running[-most].result()
        return [future.result() for future in running]

    @property
    def is_english(self) -> bool:
        return self.name == _ENGLISH_NAME

    def misfits(self, text: str) -> bool:
        return self.is_english and language.is_not_english(text, self._pieces)

    def _pieces(self, word: str) -> int:
        return len(self._tokenizer.ids(word, special_tokens=False))


@functools.cache
def _load(setting: str) -> LocalModel:
    if pinned := _PINNED.get(setting.lower()):
        return LocalModel(pinned.fetch(), list(pinned.sha256.values()))
    root = Path(setting).expanduser()
    graphs = [root / place / name for place in ("onnx", "") for name in ("model_quantized.onnx", "model.onnx")]
    for files in (*([root / TOKENIZER, graph] for graph in graphs), [root / name for name in BERT_FILES]):
        if all(path.is_file() for path in files):
            return LocalModel(files, digests(files))
    raise Unavailable(
        f"MEMWARDEN_MODEL is not english, multilingual or none, and the folder {root} lacks {TOKENIZER} or the model "
        "(model.onnx, or config.json and model.safetensors)"
    )


class DefaultModel(OnDemand[LocalModel]):
    def __init__(self) -> None:
        super().__init__("MEMWARDEN_MODEL", _load)
        pinned = _PINNED.get(self.setting.lower())
        self.pinned_name = _NAMES[tuple(pinned.sha256.values())] if pinned else None
