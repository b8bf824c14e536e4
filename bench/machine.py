"""A description of the hardware, for the head of the report."""

import os
import platform
import re
from pathlib import Path


def describe_machine() -> str:
    # arm64 kernels give no model name.
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = f"{model[1]} ({platform.machine()})" if model else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB of memory, "
        f"{platform.system()} {platform.release()}"
    )
