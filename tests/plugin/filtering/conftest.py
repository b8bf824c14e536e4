"""Fixtures for the tests of filters."""

import hashlib
import hmac

import pytest


class MaskKey:
    """A key file that the server can read."""

    secret = b"\x00\xffsixteen bytes and a line break\n"

    def __init__(self, path):
        self.path = path
        self.settings = {"walfeed.mask_key_file": str(path)}
        path.write_bytes(self.secret)
        path.chmod(0o644)

    def hash(self, text):
        return hmac.new(self.secret, text.encode(), hashlib.sha256).hexdigest()


@pytest.fixture
def mask_key(server):
    key = MaskKey(server.folder / "mask.key")
    yield key
    key.path.unlink(missing_ok=True)
