"""Encrypted values and MACs: AES-256-GCM, HMAC-SHA-256 and HKDF, all from well-kept libraries.

An encrypted value is: format (1 byte) | key version (4 bytes) | nonce (12 bytes) | ciphertext and tag.
The first two fields and a context, which says where the value belongs, are authenticated with it.
"""

from __future__ import annotations

import hmac
import os
import struct
from collections.abc import Iterable, Sequence

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_BYTES = 32
_FORMAT = 1
_HEADER = struct.Struct(">BI")
_NONCE_BYTES = 12
_NONCE_START, _NONCE_END = _HEADER.size, _HEADER.size + _NONCE_BYTES
_FIRST_HEADER = _HEADER.pack(_FORMAT, 1)
_MAC_FORMAT = b"\x01"

# MessagePack gives each field a type and a length, so two different contexts never have the same bytes.
_encode = msgspec.msgpack.Encoder().encode

Context = tuple[object, ...]


class DecryptionError(Exception):
    """A value could not be decrypted. The error gives no detail; the caller knows what the value was, and names it."""


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def new_keys(count: int) -> list[bytes]:
    return _random(count, KEY_BYTES)


def _random(count: int, size: int) -> list[bytes]:
    """From one system call, which costs as much as encrypting a short value."""
    pool = os.urandom(count * size)
    return [pool[start : start + size] for start in range(0, len(pool), size)]


def derive(key: bytes, purpose: str) -> bytes:
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=f"memwarden/1/{purpose}".encode()).derive(key)


def version_of(encrypted: object) -> int:
    """The version of the key that an encrypted value names, or 0 if this is not an encrypted value."""
    return (
        int(_HEADER.unpack_from(encrypted)[1]) if isinstance(encrypted, bytes) and len(encrypted) >= _HEADER.size else 0
    )


class Cipher:
    __slots__ = ("_cipher", "_header")

    def __init__(self, key: bytes, version: int = 1) -> None:
        self._cipher = AESGCM(key)
        self._header = _FIRST_HEADER if version == 1 else _HEADER.pack(_FORMAT, version)

    def encrypt(self, plain: bytes, context: Context) -> bytes:
        header, nonce = self._header, os.urandom(_NONCE_BYTES)
        return header + nonce + self._cipher.encrypt(nonce, plain, header + _encode(context))

    def decrypt(self, encrypted: object, context: Context) -> bytes:
        header = self._header
        if not isinstance(encrypted, bytes) or encrypted[:_NONCE_START] != header or len(encrypted) < _NONCE_END:
            raise DecryptionError
        try:
            return self._cipher.decrypt(
                encrypted[_NONCE_START:_NONCE_END], encrypted[_NONCE_END:], header + _encode(context)
            )
        except InvalidTag:
            raise DecryptionError from None


def encrypt_each(ciphers: Iterable[Cipher], plains: Sequence[bytes], contexts: Iterable[Context]) -> list[bytes]:
    """As `Cipher.encrypt`, for many values."""
    return [
        cipher._header + nonce + cipher._cipher.encrypt(nonce, plain, cipher._header + _encode(context))
        for cipher, nonce, plain, context in zip(
            ciphers, _random(len(plains), _NONCE_BYTES), plains, contexts, strict=True
        )
    ]


def decrypt_each(ciphers: Iterable[Cipher], values: Sequence[object], contexts: Iterable[Context]) -> list[bytes]:
    """As `Cipher.decrypt`, for many values. It raises if any of them fails."""
    try:
        plains = [
            cipher._cipher.decrypt(own[_NONCE_START:_NONCE_END], own[_NONCE_END:], cipher._header + context)
            for cipher, own, context in zip(ciphers, values, map(_encode, contexts), strict=True)
            if isinstance(own, bytes) and own.startswith(cipher._header) and len(own) >= _NONCE_END
        ]
    except InvalidTag:
        raise DecryptionError from None
    if len(plains) < len(values):
        raise DecryptionError
    return plains


class Authenticator:
    __slots__ = ("_keyed",)

    def __init__(self, key: bytes) -> None:
        self._keyed = HMAC(key, SHA256())

    def tag(self, fields: Context) -> bytes:
        mac = self._keyed.copy()
        mac.update(_encode(fields))
        return _MAC_FORMAT + mac.finalize()

    def accepts(self, tag: object, fields: Context) -> bool:
        return isinstance(tag, bytes) and hmac.compare_digest(tag, self.tag(fields))

    def accepts_all(self, tags: Iterable[object], fields: Iterable[Context]) -> bool:
        for tag, encoded in zip(tags, map(_encode, fields), strict=True):
            mac = self._keyed.copy()
            mac.update(encoded)
            if not (isinstance(tag, bytes) and hmac.compare_digest(tag, _MAC_FORMAT + mac.finalize())):
                return False
        return True
