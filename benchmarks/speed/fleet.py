"""`patch` and rollouts on small real services, each on a machine of its own."""

import contextlib
import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.audit.conftest import Machine
from tests.patch.conftest import PATCH, advisory, last_table
from tests.rollout.support import NEW, OLD, Node, prebuilt, publish
from tests.support.ansible import Modules, Playbooks
from tests.support.otp import stub_source

from .bench import timed

FIX = "25.2.9"  # No such release has a pin, so a stub can be its source.
ROLLOUT = "erlmcp.beam.rollout"


def patch_three(bench):
    """How many modules `patch` runs, and how many lines it prints, for three locked hosts and one compile."""
    directory = bench.fresh("patch")
    play, started = Playbooks(directory), directory / "modules"
    with _services(directory, 3, [OLD]) as (hosts, _nodes):
        for variables in hosts.values():
            python = variables["ansible_python_interpreter"]
            python.write_text(python.read_text().replace("\n", f"\necho >> {started}\n", 1))
        mirror = stub_source(directory, FIX).as_release()["otp_source_url"].replace(FIX, "{version}")
        given = {"otp_version": "25.x", "otp_lock_file": "otp.lock", "otp_source_url": mirror}
        given.update(advisory(directory, FIX), otp_methods=["cache", "source"])
        play("erlmcp.beam.lock", hosts=hosts, vars={**given, **prebuilt(directory / "builds", "25.x")})
        started.unlink()
        patched = play(PATCH, hosts=hosts, vars=given)
        assert list(last_table(patched).values()) == [[OLD, FIX, "rolled out"]] * 3 and "compile," in patched.output
        figures = {"patch_modules": len(started.read_text()), "patch_lines": patched.output.count("\n")}
        figures["quiet_lines"] = play(PATCH, hosts=hosts, vars=given).output.count("\n")
    (bench.directory / "patch.log").write_text(patched.output)
    shutil.rmtree(directory)
    return {**figures, "patch_hosts": 3}


def rollout_scale(bench):
    """The time of a rollout through 10 and 100 services, which have the new version installed."""
    figures = {}
    for count in (10, 100):
        directory = bench.fresh("rollout")
        with _services(directory, count, [OLD, NEW]) as (hosts, nodes):
            variables = prebuilt(directory / "builds", NEW)
            run = functools.partial(Playbooks(directory), ROLLOUT, hosts=hosts, vars=variables)
            figures[f"rollout_{count}"] = timed(run)
            assert all(node.is_settled_on(NEW) for node in nodes)
        shutil.rmtree(directory)
    return figures


@contextlib.contextmanager
def _services(directory, count, versions):
    """Yield the inventory and the nodes. Each runs the first of the versions, and has all of them."""
    for version in versions:
        publish(directory / "builds", version)

    def install(node):
        modules = Modules(node.create().directory, node.home)
        for version in versions:
            modules("otp_unpack", version=version, method="prebuilt", url=(directory / "builds").as_uri())
        modules("otp_switch", version=versions[0])

    nodes = [Node(directory / f"host{number}") for number in range(count)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(install, nodes))
    with contextlib.ExitStack() as stack:
        hosts = {}
        for node in nodes:
            machine = Machine(directory, f"{node.directory.name}-machine", stack)
            machine.run("sh", "-c", '"$0" restart >/dev/null 2>&1', node.control)
            hosts[node.directory.name] = {**node.vars(), **machine.vars()}
        yield hosts, nodes
