"""The keys that each tenant derives from the record's secret for ids, placeholders and encryption.

The purpose strings and the order of hashed parts are part of the stored format.
"""

import hmac
import os
from collections.abc import Mapping
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from foldline.errors import Unavailable
from foldline.view.items import compute_keyed_id
from foldline.wire.codec import decode_json, encode_json

# Names in the record's `settings` table.
SECRET_SETTING = "secret"  # holds the secret's fingerprint
TENANT_KEYS_PREFIX = "keys:"  # followed by a tenant's name; holds the keys from before an import or a rotation
RETIRED_SECRETS_SETTING = "retired"  # holds the earlier secrets, for rows that a turn wrote during a rotation

_RECORD_CIPHER_NAME = ""  # no tenant has this name
_NONCE_BYTES = 12
_HANDLE_CHARACTERS = 24


class TenantCipher:
    """The keys of the tenant `name`, in a record with `secret` and the rows `settings`."""

    def __init__(self, name: str, secret: bytes, settings: Mapping[str, str] = {}) -> None:
        self.name = name
        self.load_keys(secret, settings)

    def load_keys(self, secret: bytes, settings: Mapping[str, str]) -> None:
        all_secrets = [secret, *decrypt_retired_secrets(secret, settings)]
        self._aes_gcms = [AESGCM(_derive_key(key, "seal", self.name)) for key in all_secrets]  # the first encrypts
        keys = (_derive_key(secret, "id", self.name), _derive_key(secret, "mask", self.name))
        if encrypted_keys := settings.get(TENANT_KEYS_PREFIX + self.name):
            keys = TenantCipher(self.name, secret).decrypt_json(bytes.fromhex(encrypted_keys), tuple[bytes, bytes])
        self.id_key, self.mask_key = keys

    def derive_id(self, *parts: str) -> str:
        return compute_keyed_id(self.id_key, encode_json(parts))

    def derive_conversation_id(self, api_name: str, session_id: str, agent_id: str = "") -> str:
        return self.derive_id("conversation", api_name, session_id, agent_id)

    def derive_family_id(self, session_id: str) -> str:
        return self.derive_id("family", session_id)

    def derive_handle(self, conversation_id: str) -> str:
        """Return the token that a model passes to Foldline's tools. Only this conversation's views contain it."""
        return self.derive_id("handle", conversation_id)[:_HANDLE_CHARACTERS]

    def encrypt_bytes(self, plaintext: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes_gcms[0].encrypt(nonce, plaintext, None)

    def decrypt_bytes(self, ciphertext: bytes) -> bytes:
        for aes_gcm in self._aes_gcms:
            try:
                return aes_gcm.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None)
            except InvalidTag, ValueError:
                continue
        raise Unavailable("a row of the record is damaged: it does not decrypt")

    def encrypt_json(self, value: Any) -> bytes:
        return self.encrypt_bytes(encode_json(msgspec.to_builtins(value)))

    def decrypt_json[T](self, ciphertext: bytes, value_type: type[T]) -> T:
        return msgspec.convert(decode_json(self.decrypt_bytes(ciphertext)), value_type)


def _derive_key(secret: bytes, purpose: str, tenant_name: str) -> bytes:
    return hmac.digest(secret, f"{purpose}:{tenant_name}".encode(), "sha256")


def encrypt_retired_secrets(secret: bytes, retired_secrets: list[bytes]) -> str:
    return TenantCipher(_RECORD_CIPHER_NAME, secret).encrypt_json(retired_secrets).hex()


def decrypt_retired_secrets(secret: bytes, settings: Mapping[str, str]) -> list[bytes]:
    if encrypted_secrets := settings.get(RETIRED_SECRETS_SETTING):
        return TenantCipher(_RECORD_CIPHER_NAME, secret).decrypt_json(bytes.fromhex(encrypted_secrets), list[bytes])
    return []
