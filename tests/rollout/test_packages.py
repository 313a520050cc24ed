"""The compatibility table, and the provided package under real dpkg, rpm and dnf in install roots."""

import random

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._host.home import Home
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.compatibility.check import assess
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.provided import deb, rpm
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.provided.keeper import Keeper
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.provided.provider import Provider
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.store.tree import Tree

from ..support import need, sh
from .support import NEW, OLD


@pytest.mark.parametrize(
    ("rabbitmq", "otp", "problems", "doubts"),
    [
        ("4.0.5", "27.3.4.1", 0, 0),
        ("4.0.5", "28.3.1", 1, 0),
        ("4.0.3", "27.0", 1, 0),
        ("4.2.10", "26.2.5", 1, 0),
        ("4.3.2", "26.2", 0, 0),
        ("3.12.9", "26.2", 1, 0),
        ("3.12.10", "26.2.5.21", 0, 0),
        ("4.4.0", "28.3.1", 0, 1),
        ("3.10.8", "25.2.3", 0, 1),
    ],
)
def test_rabbitmqs_table(folder, home, rabbitmq, otp, problems, doubts):
    program = folder / f"usr/lib/rabbitmq/lib/rabbitmq_server-{rabbitmq}/sbin/rabbitmq-server"
    program.parent.mkdir(parents=True)
    program.touch()
    assert list(map(len, assess(Home.at(str(home)), otp, folder))) == [problems, doubts]


def test_dependency_fields_read_back():
    chance = random.Random(0)
    choices = [deb.Relation("a+b"), deb.Relation("erlang-ssl", ">=", "1:27.0~rc1+dfsg-1"), deb.Relation("c", "<<", "2")]
    for _unused in range(200):
        clauses = [chance.choices(choices, k=chance.randint(1, 3)) for _unused in range(chance.randint(0, 4))]
        text = ", ".join(" | ".join(map(str, clause)) for clause in clauses)
        assert deb.relations(text.replace("ssl", chance.choice(["ssl", "ssl:any"]))) == clauses


def debian_package(root, name, depends=""):
    control = root.parent / name / "DEBIAN/control"
    control.parent.mkdir(parents=True)
    fields = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n"
    control.write_text(fields + (f"Depends: {depends}\n" if depends else ""))
    sh("dpkg-deb", "--build", control.parents[1])
    sh("dpkg", f"--root={root}", "--install", root.parent / f"{name}.deb")


def dnf_install(root, requires):
    """A package from rpmbuild, which asks for Erlang as RabbitMQ's does."""
    top = root.parent / "rpmbuild"
    fields = f"Name: broker\nVersion: 1\nRelease: 1\nSummary: test\nLicense: MIT\nRequires: {requires}\n"
    (root.parent / "broker.spec").write_text(fields + "%description\ntest\n%files\n")
    sh("rpmbuild", "-bb", "--define", f"_topdir {top}", root.parent / "broker.spec")
    (top / "dnf.conf").write_text("[main]\n")
    alone = [
        f"--config={top}/dnf.conf",
        "--noplugins",
        f"--setopt=reposdir={top}/none",
        "--releasever=9",
        "--nogpgcheck",
    ]
    sh("createrepo_c", top / "RPMS")
    sh("dnf", "-y", *alone, f"--installroot={root}", f"--repofrompath=local,file://{top}/RPMS", "install", "broker")


@pytest.fixture
def keeper(request, folder, home):
    need(*(["dpkg"] if request.param is deb.Dpkg else ["rpm", "rpmbuild", "createrepo_c", "dnf"]), root=True)
    (folder / "root/var/lib/dpkg/updates").mkdir(parents=True)
    (folder / "root/var/lib/dpkg/status").touch()
    return Keeper(Home.at(str(home)), home / "provided.json", request.param(folder / "root"))


@pytest.mark.parametrize("keeper", [deb.Dpkg, rpm.Rpm], indirect=True)
def test_the_package_follows_heals_and_never_breaks_a_dependency(keeper, install, home):
    old, new = (Tree(home / "store" / install(home, version)) for version in (OLD, NEW))
    manager, erl = keeper.manager, keeper.manager.root / "usr/bin/erl"
    assert keeper.provide(new, check_mode=True) and manager.installed() is None
    assert keeper.provide(new, False) and keeper.withdraw(False) and not erl.is_symlink() and not keeper.mark.exists()
    assert keeper.provide(new, False) and keeper.provide(old, False) and not keeper.provide(old, False)
    erl.unlink()
    assert keeper.provide(old, False) and erl.readlink() == home / "current/bin/erl"

    if isinstance(manager, deb.Dpkg):
        debian_package(manager.root, "broker", "erlang-base:any (<< 1:25.2) | esl-erlang, erlang-ssl (>= 1:25.1+dfsg)")
        assert sorted(path.name for path in manager.root.rglob("epmd.s*")) == ["epmd.service", "epmd.socket"]
        assert "erlang-mnesia" not in (manager.root / "var/lib/dpkg/status").read_text()
    else:
        dnf_install(manager.root, "erlang >= 25.0, erlang < 25.2, erlang-public_key, erlang-erts%{_isa} >= 25.0")
    with pytest.raises(BeamError, match=r"erlang.*<.*25\.2\b"):
        keeper.provide(new, False)
    with pytest.raises(BeamError, match=r"must stay.*broker"):
        keeper.withdraw(False)
    assert manager.installed().version == OLD


@pytest.mark.parametrize("keeper", [deb.Dpkg], indirect=True)
def test_a_killed_dpkg_is_healed_and_the_distributions_erlang_is_left_alone(keeper, install, home):
    tree, root = Tree(home / "store" / install(home, OLD)), keeper.manager.root
    keeper.provide(tree, False)
    status = root / "var/lib/dpkg/status"
    interrupted = status.read_text().replace("install ok installed", "install reinstreq half-installed")
    (root / "var/lib/dpkg/updates/0000").write_text(interrupted)
    assert keeper.provide(tree, False) and keeper.manager.installed().whole
    keeper.withdraw(False)
    debian_package(root, "erlang-base")
    with pytest.raises(BeamError, match="apt-get remove erlang-base"):
        keeper.provide(tree, False)
    assert keeper.manager.rivals() == ["erlang-base"]


@pytest.mark.parametrize("keeper", [deb.Dpkg], indirect=True)
def test_a_package_that_is_there_follows_unasked_and_only_warns_of_a_dependency(keeper, install, home, monkeypatch):
    monkeypatch.setattr(Keeper, "of", lambda _home, _mark: keeper)
    old, new = (Tree(home / "store" / install(home, version)) for version in (OLD, NEW))

    def follow(tree, wish=None):
        result = {"changed": False, "diff": {"after": {}}}
        provider = Provider(keeper.home, wish)
        provider.check()
        provider.follow(result, tree, check_mode=False, must=True)
        return result["diff"]["after"].get("package"), result.get("warnings", [])

    assert follow(old) == (None, []) and keeper.manager.installed() is None
    assert [follow(new, True), follow(old), follow(None)] == [(NEW, []), (OLD, []), ("removed", [])]
    follow(old, True)
    debian_package(keeper.manager.root, "broker", "erlang-base (<< 1:25.2)")
    package, (warning,) = follow(new)
    assert package is None and "broker" in warning and keeper.manager.installed().version == OLD
    with pytest.raises(BeamError, match="must stay"):
        follow(old, False)
