"""Following a tool's processes without reading all of the host's."""

import subprocess
import sys

from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes
from ansible_collections.erlmcp.beam.plugins.module_utils._sessions.monitor import Family

from ..support import until

# After a line it grows, and after another it has a child.
TOOL = "import subprocess; input(); kept = b'x' * 2**26; input(); subprocess.run(['cat'])"


def test_a_sleeping_tree_is_not_read_and_one_that_wakes_is(monkeypatch):
    with subprocess.Popen([sys.executable, "-c", TOOL], stdin=subprocess.PIPE, bufsize=0) as tool:
        family = Family()

        def ours():
            family.refresh()
            return [member for member in family.members if tool.pid in (member.pid, member.parent)]

        until(lambda: ours() and not family.refresh())
        read, find = [], processes.find
        monkeypatch.setattr(processes, "find", lambda pid: read.append(pid) or find(pid))
        tool.stdin.write(b"\n")
        until(lambda: ours()[0].rss > 2**26)
        tool.stdin.write(b"\n")
        until(lambda: len(ours()) == 2)
        assert tool.pid in read and 1 not in read
    assert ours() == []
