"""What the guide tells a consumer of the native format to do, for each partition by itself."""

from collections import defaultdict

from support import parse_lsn


def position(event):
    return parse_lsn(event["commit_lsn"]), event["seq"], event.get("part", 0)


def by_partition(records):
    """Each partition's events, without repeats and tombstones."""
    events, last = defaultdict(list), defaultdict(lambda: (0, 0, 0))
    for record in records:
        if (event := record.value) is None:
            continue
        if "seq" in event:
            if position(event) <= last[record.partition]:
                continue
            last[record.partition] = position(event)
        elif "commit_lsn" in event and parse_lsn(event["commit_lsn"]) < last[record.partition][0]:
            continue
        events[record.partition].append(event)
    return list(events.values())


def without_repeats(records):
    return [event for events in by_partition(records) for event in events]
