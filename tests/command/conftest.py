"""Better messages for the assertions in the command's helpers."""

import pytest

pytest.register_assert_rewrite("command.apply.applying", "command.loads.copies")
