"""Expecting an error from the server."""

from contextlib import contextmanager
from dataclasses import dataclass

import psycopg2
import pytest


@dataclass
class ServerError:
    message: str = ""
    detail: str = ""
    hint: str = ""
    text: str = ""  # All of the above, and the context.


@contextmanager
def raises_sqlstate(sqlstate, *words):
    """The block must fail with this code, and name each word in its message or detail.

    The code may be a class, such as "22". The yielded error is filled in afterwards.
    """
    error = ServerError()
    with pytest.raises(psycopg2.Error) as caught:
        yield error
    diag = caught.value.diag
    error.message = diag.message_primary or ""
    error.detail = diag.message_detail or ""
    error.hint = diag.message_hint or ""
    error.text = str(caught.value)
    assert (caught.value.pgcode or "").startswith(sqlstate), f"{caught.value.pgcode} {error.text}"
    for word in words:
        assert word in error.message or word in error.detail, error.text
