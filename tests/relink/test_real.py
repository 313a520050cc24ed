"""Real releases between two real patch levels of OTP, under systemd and as a service user, through the playbooks."""

import contextlib
import shutil

import pytest

from ..patch.conftest import PATCH, advisory, last_table
from ..rollout.support import prebuilt
from ..support import ROOT, sh, until
from ..support.ansible import said
from ..support.systemd import systemd_hosts
from .projects import ASK, KINDS, REAL_NEW, REAL_OLD, boot_terms, real_levels, start_command

PORT = "4443"
SETTINGS = f"SHOP_PORT={PORT}\nGREETING=hello\nRELEASE_DISTRIBUTION=sname\n"
UNIT = """[Service]
ExecStart=/srv/shop/bin/shop {start}
User=shop
Environment=HOME=/var/lib/shop RELEASE_TMP=/var/lib/shop LC_ALL=C.UTF-8 PATH=/opt/erlmcp/current/bin:/usr/bin:/bin
EnvironmentFile=/etc/default/shop
"""


class Shops:
    """A host for each kind of release."""

    def __init__(self, directory, play, hosts, kinds):
        self.directory, self.play, self.hosts = directory, play, dict(zip(kinds, hosts))
        self.variables = {"otp_rollout_health": ["python3", "-c", ASK, PORT], "otp_rollout_timeout": 60}

    def run(self, playbook, version, *args, fails=False, **more):
        # The hosts run different builds, so each is a cluster of its own.
        own = {kind: {"otp_rollout_peers": [host.name]} for kind, host in self.hosts.items()}
        hosts = {host.name: {**host.vars, **own[kind]} for kind, host in self.hosts.items()}
        variables = prebuilt(self.directory / "shared/builds", version, **{**self.variables, **more})
        return (self.play.fails if fails else self.play)(playbook, "-b", *args, hosts=hosts, vars=variables)

    def deploy(self, kind, version=REAL_OLD):
        unpack = f"tar -C {self.directory}/shared/{version}/{kind} --owner=shop --group=shop -c . | tar -xC /srv/shop"
        self.hosts[kind].run("sh", "-ec", f"mkdir -p /srv/shop; {unpack}")

    def start(self):
        """Deploy and start each release. Only the hosts whose release has no ERTS have an active OTP."""
        self.run("erlmcp.beam.install", REAL_OLD, otp_activate="{{ needs_erts }}")
        for kind, host in self.hosts.items():
            host.run("useradd", "--system", "--create-home", "--home-dir", "/var/lib/shop", "shop")
            host.run("tee", "/etc/default/shop", input=SETTINGS)
            host.run("tee", "/etc/systemd/system/shop.service", input=UNIT.format(start=start_command(kind)))
            self.deploy(kind)
            host.run("systemctl", "start", "shop")
        return {kind: until(lambda kind=kind: self.answer(kind)) for kind in self.hosts}

    def answer(self, kind):
        """Return the versions of ERTS and ssl, the greeting, the NIF's number, and the file of the module ssl."""
        return self.hosts[kind].run("sh", "-c", 'python3 -c "$0" "$1" 2>/dev/null; :', ASK, PORT).split()

    def fix(self):
        (self.directory / "index").write_text(f"OTP-{REAL_NEW} : erts-15.2.7 :\n")
        return {**advisory(self.directory, REAL_NEW), "otp_index_url": self.directory / "index"}


@contextlib.contextmanager
def shops(directory, play, kinds):
    built = real_levels()
    for part in ("builds", *(f"{version}/{kind}" for version in (REAL_OLD, REAL_NEW) for kind in kinds)):
        shutil.copytree(built / part, directory / "shared" / part, symlinks=True)
    with systemd_hosts(directory, len(kinds), "trixie", volumes=[directory / "shared"]) as hosts:
        for kind, host in zip(kinds, hosts):
            host.vars["needs_erts"] = "-" in kind
        yield Shops(directory, play, hosts, kinds)


@pytest.mark.parametrize(
    "kinds",
    [
        pytest.param(KINDS[1:3], marks=pytest.mark.slow, id="two"),
        pytest.param(KINDS, marks=pytest.mark.extended, id="all"),
    ],
)
def test_patch_relinks_each_kind_of_release(directory, play, kinds):
    with shops(directory, play, kinds) as fleet:
        before, hosts, fix = fleet.start(), fleet.hosts, fleet.fix()
        assert {tuple(answer[:4]) for answer in before.values()} == {("15.1.2", "11.2.4", "hello", "42")}
        advice = said(fleet.run("erlmcp.beam.audit", "27.x", fails=True, **fix))
        assert "erlmcp.beam.patch -e otp_rollout_relink=true -b -e otp_version=27.x --limit host1,host2" in advice
        assert "Or set otp_rollout_relink=true" in said(fleet.run(PATCH, "27.x", "--check", fails=True, **fix))

        patched = fleet.run(PATCH, "27.x", otp_rollout_relink=True, **fix)
        assert [cells[1:] for cells in last_table(patched).values()] == [[REAL_NEW, "relinked"]] * len(kinds)
        erl = real_levels() / f"conda-{REAL_NEW}/bin/erl"
        for kind, host in hosts.items():
            *answer, path = fleet.answer(kind)
            assert answer == ["15.2.7", "11.2.12", "hello", "42"] and path.startswith(f"/opt/erlmcp/store/{REAL_NEW}-")
            assert host.run("sh", "-c", "ps -o user= -C beam.smp; find /srv/shop ! -user shop").split() == ["shop"]
            ours = host.run("sh", "-c", "echo /srv/shop/releases/*+otp*").strip()
            host.podman("cp", f"{host.name}:{ours}", directory / kind)
            rebuilt = sorted((directory / "shared" / REAL_NEW / kind).glob("releases/1.0.0/*.boot"))
            assert len(rebuilt) > 1
            for boot in rebuilt:
                assert boot_terms(erl, directory / kind / boot.name) == boot_terms(erl, boot), (kind, boot.name)
        as_shop = ["runuser", "-u", "shop", "--", "env", "HOME=/var/lib/shop", "LC_ALL=C.UTF-8"]
        assert hosts["mix-bare"].run(*as_shop, "/srv/shop/bin/shop", "rpc", "IO.puts(:shop.answer())") == "42\n"

        # Two hosts are deployed to again. One of them would run its old OTP, and the other does not boot.
        for kind in ("relx", "mix-bare"):
            fleet.deploy(kind)
        hosts["mix-bare"].run("sh", "-c", "echo GREETING=again >> /etc/default/shop; systemctl restart shop")
        audit = said(fleet.run("erlmcp.beam.audit", "27.x", fails=True, **fix))
        assert (
            "relink undone" in audit and f"On {hosts['mix-bare'].name}: The release in /srv/shop cannot boot" in audit
        )
        again = last_table(fleet.run(PATCH, "27.x", otp_rollout_relink=True, **fix))
        assert [cells[-1] for cells in again.values()] == [
            "relinked" if kind in KINDS[1:3] else "passes" for kind in kinds
        ]
        assert fleet.answer("mix-bare")[:3] == ["15.2.7", "11.2.12", "again"]

        undo = {"otp_rollout_relink": "undo", "otp_rollout_service": "shop", "otp_allow_downgrade": True}
        fleet.run("erlmcp.beam.rollout", REAL_OLD, **undo)
        for kind, host in hosts.items():
            assert fleet.answer(kind)[:2] == before[kind][:2]
            assert host.run("diff", "-r", "-x", "sys.config", "/srv/shop", directory / "shared" / REAL_OLD / kind) == ""


@pytest.mark.extended
def test_a_fix_that_fails_costs_a_cluster_one_outage_and_a_stopped_release_is_not_missed(directory, play):
    with shops(directory, play, ["mix", "relx"]) as fleet:
        before, (first, second) = fleet.start(), fleet.hosts.values()
        options = {"otp_rollout_relink": True, "otp_rollout_service": "shop", "otp_rollout_timeout": 8, **fleet.fix()}

        def patch(fails, peers):
            table = last_table(fleet.run(PATCH, "27.x", fails=fails, otp_rollout_peers=peers, **options))
            return [cells[-1] for cells in table.values()]

        def pids():
            return [host.run("systemctl", "show", "-p", "MainPID", "shop") for host in (first, second)]

        first.run("touch", "/var/lib/shop/fails-on-ssl-11.2.12")
        untouched = pids()[1]
        assert patch(True, ["host1", "host2"]) == ["rolled back", "not reached"]
        assert {kind: fleet.answer(kind) for kind in before} == before and pids()[1] == untouched
        settled = pids()
        assert patch(True, ["host1", "host2"]) == ["no fix", "no fix"] and pids() == settled

        second.run("systemctl", "stop", "shop")
        assert patch(True, ["{{ inventory_hostname }}"]) == ["no fix", "relinked"] and not fleet.answer("relx")
        second.run("systemctl", "start", "shop")
        assert until(lambda: fleet.answer("relx"))[0] == "15.2.7"


@pytest.mark.extended
def test_a_unit_or_a_package_that_would_defeat_the_relink_is_refused(directory, play):
    with shops(directory, play, ["mix", "relx"]) as fleet:
        fleet.start()
        mix, relx = fleet.hosts.values()
        mix.run("sh", "-c", "echo RELEASE_VSN=1.0.0 >> /etc/default/shop")
        relx.run("sh", "-c", "echo /srv/shop/releases/start_erl.data >> /var/lib/dpkg/info/sudo.list")
        refused = said(fleet.run(PATCH, "27.x", "--check", fails=True, otp_rollout_relink=True, **fleet.fix()))
        assert "shop.service sets RELEASE_VSN" in refused and "it belongs to a package" in refused

        relx.run("sh", "-c", "sed -i 's/shop foreground/shop-1.0.0 foreground/' /etc/systemd/system/shop.service")
        relx.run("systemctl", "daemon-reload")
        options = {"otp_rollout_relink": True, "otp_rollout_relink_trust": ["shop"], **fleet.fix()}
        assert "starts bin/shop-1.0.0, and not bin/shop" in said(fleet.run(PATCH, "27.x", fails=True, **options))
        assert [host.run("ls", "/opt/erlmcp/store").count("\n") for host in (mix, relx)] == [1, 1]


@pytest.mark.slow
def test_the_example_deploys_a_release_with_its_runtime_and_takes_both_back(directory, play):
    with shops(directory, play, ["mix-bare"]) as fleet:
        (host,) = fleet.hosts.values()
        host.run("tee", "/etc/default/shop", input=SETTINGS)

        def deploy(version, **more):
            sh("tar", "-C", directory / "shared" / version / "mix-bare", "-cf", directory / "shop.tar", ".")
            example = ROOT / "docs/examples/release-with-runtime.yml"
            return said(fleet.run(example, version, app="shop", tarball=directory / "shop.tar", **more))

        deploy(REAL_OLD)
        assert until(lambda: fleet.answer("mix-bare"))[0] == "15.1.2"
        only_old = ["sh", "-c", 'python3 -c "$0" "$1" | grep -q ^15.1.2', ASK, PORT]
        assert "It is back on OTP" in deploy(REAL_NEW, fails=True, otp_rollout_health=only_old, otp_rollout_timeout=12)
        assert fleet.answer("mix-bare")[0] == "15.1.2"
        deploy(REAL_NEW)
        assert fleet.answer("mix-bare")[0] == "15.2.7"
