"""Records are read whole, or not at all."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reaper._job import records

pytestmark = pytest.mark.anywhere
POLICY = {"grace": 30, "kill_wait": 30}
SOUND = {
    "reaper-a": records.line({"version": 1, "owner": [5, 1], "place": records.place(), "policy": POLICY}),
    "mark-7": records.line({"version": 1, "owner": [5, 1], "reaper": "a"}),
}


def with_more(name, text):
    return records.assemble(SOUND | {name: SOUND[name] + text}, 0)


@given(st.sampled_from(list(SOUND)), st.binary(max_size=60))
def test_an_unfinished_line_is_ignored_and_a_damaged_one_is_not(name, content):
    line = b"{" + content.replace(b"\n", b"")
    (reaper,), damaged = with_more(name, line)
    assert [mark.mark for mark in reaper.marks] == [7] and damaged == []
    assert with_more(name, line + b"\n")[1] == [name] or line.rstrip().endswith(b"}")


@pytest.mark.parametrize(
    ("name", "flaw"),
    [
        *(("mark-7", flaw) for flaw in ([], {"version": 2}, {"root": [9, -1]}, {"enclosing": "7"})),
        *(("reaper-a", {"owner": owner}) for owner in ([5], ["5", 1], [1 << 70, 1])),
        *(("reaper-a", {"paths": paths}) for paths in ("/tmp/x", ["/tmp/\0"], ["/tmp/\ud800"])),
        *(("reaper-a", {"patterns": patterns}) for patterns in ([7], ["(open"], [".*"])),
        *(("reaper-a", {"policy": policy}) for policy in ([], {}, POLICY | {"signal": 0}, POLICY | {"x": 1})),
        ("reaper-a", {"protected": [8]}),
        ("reaper-a", {"paths": ["/tmp/x"], "identities": [["/tmp/x", 1]]}),
    ],
    ids=json.dumps,
)
def test_a_record_with_one_unusable_field_is_refused(name, flaw):
    assert with_more(name, b'{"later": "keys are passed over"}\n')[1] == []
    assert with_more(name, records.line(flaw))[1] == [name]
