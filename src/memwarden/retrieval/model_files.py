"""Loads local models: from a download with a pinned revision and checksums, or from a folder."""

from __future__ import annotations

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from memwarden.model import limits
from memwarden.model.errors import Unavailable

Model = TypeVar("Model")
TOKENIZER = "tokenizer.json"
BERT_FILES = (TOKENIZER, "config.json", "model.safetensors")

log = logging.getLogger("memwarden")


def digests(paths: Iterable[Path]) -> list[str]:
    found = []
    for path in paths:
        with path.open("rb") as file:
            found.append(hashlib.file_digest(file, "sha256").hexdigest())
    return found


class Pinned(NamedTuple):
    """A model on the Hugging Face hub, fixed to one revision and to the checksums of its files."""

    repository: str
    revision: str
    sha256: Mapping[str, str]  # by file

    def fetch(self) -> list[Path]:
        paths = [self._fetch(name) for name in self.sha256]
        if digests(paths) != list(self.sha256.values()):
            raise Unavailable(
                f"the download of {self.repository} has the wrong checksum; delete it from the hub's cache"
            )
        return paths

    def _fetch(self, name: str) -> Path:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import constants

        # The cache's documented layout. The hub's own lookup takes longer to import than the model takes to load.
        folder = f"models--{self.repository.replace('/', '--')}"
        if (cached := Path(constants.HF_HUB_CACHE, folder, "snapshots", self.revision, name)).is_file():
            return cached
        from huggingface_hub import hf_hub_download

        log.warning("Downloading %s of the model %s, once.", name, self.repository)
        return Path(hf_hub_download(self.repository, name, revision=self.revision))  # draws its own progress bar


class Tokenizer:
    """One way to call `tokenizers` before and after its version 1.0.

    Both give the same ids, except that the English models split words differently at about 140 rare signs, nearly all
    of them punctuation from recent versions of Unicode.
    """

    def __init__(self, path: Path) -> None:
        import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8"))
        self._is_compiled = hasattr(loaded, "compile")
        # Some files pad and cut every text to 128 tokens, half of what the model reads.
        if self._is_compiled:
            loaded.padding = loaded.truncation = None
        else:
            loaded.no_padding()
            loaded.no_truncation()
        self._encode = (loaded.compile() if self._is_compiled else loaded).encode

    def ids(self, text: str, *, special_tokens: bool = True) -> list[int]:
        return list(self._encode(text, add_special_tokens=special_tokens).ids)

    def pair(self, first: str, second: str) -> tuple[list[int], list[int]]:
        """The ids of two texts that are read together, and which of the two each id belongs to."""
        encoded = self._encode((first, second)) if self._is_compiled else self._encode(first, second)
        return encoded.ids, encoded.type_ids


class OnDemand(Generic[Model]):
    """Loads the model that an environment variable names, when it is first needed.

    After a failure it does not try again for a while, so that calls stay quick.
    """

    def __init__(self, variable: str, load: Callable[[str], Model]) -> None:
        self._variable = variable
        self._load = load
        self.setting = os.environ.get(variable, "").strip()
        self._lock = threading.Lock()
        self._problem = ""
        self._retry_at = 0.0

    def get(self) -> Model:
        if self.setting.lower() == "none":
            raise Unavailable(f"{self._variable} is none")
        with self._lock:
            if time.monotonic() >= self._retry_at:
                try:
                    return self._load(self.setting)
                except Unavailable as error:
                    self._problem = str(error)
                except Exception as error:  # noqa: BLE001 - the hub client and the runtime have no common error
                    self._problem = (
                        f"the model could not be downloaded or loaded ({type(error).__name__}); "
                        f"{self._variable} can name a folder that holds it"
                    )
                self._retry_at = time.monotonic() + limits.MODEL_RETRY_SECONDS
            raise Unavailable(self._problem)
