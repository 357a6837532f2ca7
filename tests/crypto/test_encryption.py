"""Sealed values, MACs and signatures, against their stated format as the libraries alone would build it."""

import hmac

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from memwarden.crypto.encryption import (
    Authenticator,
    Cipher,
    DecryptionError,
    decrypt_each,
    derive,
    encrypt_each,
    new_key,
    new_keys,
    version_of,
)
from memwarden.crypto.signing import Signer

KEY = bytes(range(32))
CONTEXT, PACKED = ("a", 1), b"\x92\xa1a\x01"


def flipped(value):
    return [value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :] for at in range(len(value))]


def test_keys_are_fresh_and_a_derived_one_is_hkdf_of_its_purpose():
    assert len(new_key()) == 32 and new_key() != new_key()
    extracted = hmac.digest(bytes(32), KEY, "sha256")
    assert derive(KEY, "labels") == hmac.digest(extracted, b"memwarden/1/labels\x01", "sha256")


def test_a_sealed_value_has_the_stated_format_and_a_fresh_nonce():
    encrypted = Cipher(KEY, 7).encrypt(b"plain", CONTEXT)
    assert encrypted[:5] == b"\x01\0\0\0\x07"
    assert AESGCM(KEY).decrypt(encrypted[5:17], encrypted[17:], encrypted[:5] + PACKED) == b"plain"
    assert encrypted[5:17] != Cipher(KEY, 7).encrypt(b"plain", CONTEXT)[5:17]
    assert [version_of(each) for each in (encrypted, encrypted[:5], encrypted[:4], "a string", None)] == [7, 7, 0, 0, 0]
    assert version_of(Cipher(KEY).encrypt(b"", ())) == 1


def test_many_values_are_sealed_as_one_is_each_with_its_own_nonce():
    keys = new_keys(300)
    assert len(set(keys)) == 300 and set(map(len, keys)) == {32}
    ciphers, contexts = [Cipher(key, 7) for key in keys], [("a", number) for number in range(300)]
    encrypted = encrypt_each(ciphers, keys, contexts)
    assert list(map(Cipher.decrypt, ciphers, encrypted, contexts)) == decrypt_each(ciphers, encrypted, contexts) == keys
    assert len({value[5:17] for value in encrypted}) == 300


@pytest.mark.parametrize("plain", [b"", b"plain"])
def test_only_the_whole_value_opens_under_its_key_version_and_context(plain):
    cipher = Cipher(KEY)
    encrypted = cipher.encrypt(plain, CONTEXT)
    assert cipher.decrypt(encrypted, CONTEXT) == plain
    broken = [
        *flipped(encrypted),
        *(encrypted[:end] for end in range(len(encrypted))),
        encrypted + b"\0",
        encrypted.hex(),
        None,
    ]
    others = [(Cipher(new_key()), CONTEXT), (Cipher(KEY, 2), CONTEXT), (cipher, ("a", 2))]
    for opener, value, context in [(cipher, each, CONTEXT) for each in broken] + [(o, encrypted, c) for o, c in others]:
        with pytest.raises(DecryptionError):
            opener.decrypt(value, context)
        with pytest.raises(DecryptionError):
            decrypt_each([cipher, opener], [encrypted, value], [CONTEXT, context])


def test_a_mac_is_hmac_of_the_fields_and_nothing_else_is_accepted():
    macs = Authenticator(KEY)
    tag = macs.tag(CONTEXT)
    assert tag == b"\x01" + hmac.digest(KEY, PACKED, "sha256")
    assert macs.accepts(tag, CONTEXT) and not macs.accepts(tag, ("a", 2))
    assert macs.accepts_all([tag, tag], [CONTEXT, CONTEXT]) and not macs.accepts_all([tag, tag], [CONTEXT, ("a", 2)])
    for wrong in [*flipped(tag), tag[:-1], b"", tag.hex(), None]:
        assert not macs.accepts(wrong, CONTEXT) and not macs.accepts_all([tag, wrong], [CONTEXT, CONTEXT])


def test_a_signature_checks_with_the_public_key_alone():
    signer = Signer(KEY)
    signature = signer.sign(b"head")
    Ed25519PublicKey.from_public_bytes(signer.public_key).verify(signature, b"head")
    assert signer.accepts(signature, b"head") is True
    assert signer.accepts(signature, b"tail") is False and not Signer(new_key()).accepts(signature, b"head")
