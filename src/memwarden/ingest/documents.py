"""The text and metadata of a PDF or an image, so that they can be screened like any other text."""

from __future__ import annotations

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from memwarden.model import limits, pacing
from memwarden.model.errors import InvalidInput, Unavailable

_IMAGE_STARTS = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PDF_HEADER_WITHIN = 1024


class Document(NamedTuple):
    """A document's text and metadata. `pages` has one text for each page or frame, empty where there is none."""

    pages: list[str]
    metadata: dict[str, str]


def content_of(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InvalidInput(f"{path} is not a file. Give the path of a PDF or an image.")
        if path.stat().st_size > limits.DOCUMENT_BYTES:
            raise InvalidInput(f"{path} is larger than {limits.DOCUMENT_BYTES // limits.MIB} MiB. Split it.")
        with path.open("rb") as file:
            return file.read(limits.DOCUMENT_BYTES)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error


def _type(content: bytes) -> str | None:
    webp = content[:4] + content[8:12] == b"RIFFWEBP"
    bitmap = content[:2] + content[6:10] == b"BM\0\0\0\0"
    if content.startswith(_IMAGE_STARTS) or webp or bitmap:
        return "image"
    return "pdf" if b"%PDF-" in content[:_PDF_HEADER_WITHIN] else None


def read_document(path: Path) -> Document:
    """Read a PDF or an image, whatever its suffix. Raises InvalidInput, or Unavailable if a tool is missing."""
    content = content_of(path)
    if not content:
        raise InvalidInput(f"{path} is empty. Save or copy it again.")
    if (kind := _type(content)) is None:
        raise InvalidInput(f"{path} is not a PDF, nor a PNG, JPEG, TIFF, WebP, GIF or BMP image. Convert it to one.")
    if not (find_spec("PIL") and find_spec("pypdfium2")):
        raise Unavailable(
            "Reading PDFs and images needs an extra. In memwarden's folder run: pip install '.[documents]'"
        )
    # The parsers are C code reading a hostile file. In a process of their own, a crash or an endless loop is survived.
    command = [sys.executable, "-P", "-m", "memwarden.ingest.document_worker", kind]
    try:
        pacing.before_waiting()
        done = subprocess.run(command, input=content, capture_output=True, timeout=limits.DOCUMENT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise InvalidInput(f"{path} was not read within {limits.DOCUMENT_SECONDS} seconds. Split it.") from None
    if done.returncode:
        raise InvalidInput(f"{path} stopped the reader with status {done.returncode}: it is damaged, or too complex.")
    answer = json.loads(done.stdout)
    if "invalid" in answer:
        raise InvalidInput(f"{path} {answer['invalid']}")
    if "unavailable" in answer:
        raise Unavailable(answer["unavailable"])
    return Document(answer["pages"], answer["metadata"])
