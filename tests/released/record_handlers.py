"""Record a journal of durable handlers with a release's own code.

    .venv/bin/python -m tests.released.record_handlers ../1.1.0 tests/released/1.1.0/handlers.tar.gz

The archive has the project and its journal. Entries name the playbook by its path in the project, so both can move.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from ..handlers.support import FAIL, RESUME, Site, change, handler
from ..support import ansible

HOSTS = {name: {"ansible_connection": "local"} for name in ("db1", "web1", "web2", "web3")}


def _play(hosts, label, *tasks, **more):
    handlers = [{**handler(label), "name": "restart"}, handler(f"{label} listener", listen="topic")]
    return {"hosts": hosts, "tasks": [*tasks, RESUME], "handlers": handlers, **more}


def record_handlers(checkout, destination):
    only_on = {host: {**FAIL, "when": f"broken is defined and inventory_hostname == '{host}'"} for host in HOSTS}
    wait = [{"meta": "flush_handlers"}, {"assert": {"that": "restarted is defined or inventory_hostname != 'web2'"}}]
    plays = [
        _play("all", "database", name="Database {{ release }}"),
        _play("web1,db1", "web", change(["restart", "topic"]), only_on["web1"], name="Web {{ release }}"),
        _play("web2,db1", "cache", change("restart"), only_on["web2"], *wait),
        _play("web3,db1", "one twin", name="Twin"),
        _play("web3,db1", "other twin", change("restart"), only_on["web3"], name="Twin"),
    ]
    plays[2]["handlers"][0]["register"] = "restarted"
    current, ansible.COLLECTIONS = ansible.COLLECTIONS, checkout / ".work/collections"
    try:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            site = Site(ansible.Playbooks(directory), directory)
            site.write(*plays)
            site.run(first=True, broken=True, release=7, code=2, hosts=HOSTS, env={"ERLMCP_HANDLER_PROJECT": directory})
            destination.parent.mkdir(exist_ok=True)
            with tarfile.open(destination, "w:gz") as archive:
                for path in (site.path, site.journal):
                    archive.add(path, path.name)
    finally:
        ansible.COLLECTIONS = current


if __name__ == "__main__":
    record_handlers(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
