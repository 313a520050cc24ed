"""Installs below Ansible that take a fraction of a second, so that every inner point can be swept.

They call the real modules, each in a process of its own, as docs/examples/own-install.yml does. Only the runtime is a
stand-in: a script that answers the probe. The role is swept through Ansible, in test_role.py, with a real VM.
"""

import contextlib
import importlib
import json
import os
import pkgutil
import sys
import traceback

from ..support.otp import stub_source

PLUGINS = "ansible_collections.erlmcp.beam.plugins"
PAYLOAD = "0123456789abcdef" * 1024
ERL = r"""#!/bin/sh
root=@ROOT@
for program; do :; done
mark=${program#*~n}; mark=${mark%% *}
read -r version < "$root/OTP_VERSION"
echo "$mark root $root"; echo "$mark erts 1.0"; echo "$mark version $version"
for app in "$root"/lib/*; do echo "$mark application ${app##*/}"; done
while [ "$program" != "${program#*Try(}" ]; do program=${program#*Try(}; echo "$mark ${program%%,*} passed"; done
echo "$mark finished yes"
"""
INSTALL = """set -e
read -r prefix < prefix; root=$prefix/lib/erlang
mkdir -p "$prefix/bin" "$root/lib"
for app in {applications}; do echo $app > "$root/lib/$app"; done
cp payload OTP_VERSION "$root"
sed "s;@ROOT@;$root;" erl > "$prefix/bin/erl"; chmod +x "$prefix/bin/erl"
ln -s erl "$prefix/bin/erlc"; ln -s erl "$prefix/bin/escript"
"""
APPLICATIONS = ("erts", "kernel", "stdlib", "sasl", "compiler", "crypto", "asn1", "public_key", "ssl", "inets")


def source(directory, version, without=None):
    install = INSTALL.format(applications=" ".join(name for name in APPLICATIONS if name != without))
    return stub_source(directory, version, files={"install.sh": install, "erl": ERL, "payload": PAYLOAD})


def binary(directory, version):
    """The same stand-in as somebody else's build, installed for /usr/lib/erlang."""
    root = directory / "binary"
    files = {"OTP_VERSION": version + "\n", "releases/27/OTP_VERSION": "", "payload": PAYLOAD}
    files.update({f"lib/{name}": name for name in APPLICATIONS})
    erl = ERL.replace("root=@ROOT@", "ROOTDIR=/usr/lib/erlang\nroot=$ROOTDIR")
    files.update({f"{place}/{name}": erl for place in ("bin", "erts-1.0/bin") for name in ("erl", "erlc", "escript")})
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    return root


def preload():
    """Import once what every forked module would otherwise import again."""
    for package in ("_core", "_host", "_events", "_otp"):
        top = importlib.import_module(f"{PLUGINS}.module_utils.{package}")
        for found in pkgutil.walk_packages(top.__path__, f"{top.__name__}."):
            if "container" not in found.name:
                importlib.import_module(found.name)
    names = ("attempt", "fetch", "build", "verify", "unpack", "artifact", "info", "switch", "prune")
    for name in (*(f"otp_{name}" for name in names), "_otp_rollout_host", "session_backend"):
        importlib.import_module(f"{PLUGINS}.modules.{name}")
    importlib.import_module(f"{PLUGINS}.module_utils._host.bundle").preload(libraries=True)


class Failed(Exception):
    def __init__(self, result):
        super().__init__(result)
        self.result = result
        assert result["error"] != "internal_error", result


def module(name, home, **args):
    result = run_module(name, {"home": str(home), **args})
    if result.get("rc") == -9:
        result["error"] = "worker_crashed"
    if result.get("failed"):
        raise Failed(result)
    return result


def run_module(name, args):
    """Run a module in a fork, and return its result."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(reader)
            sys.stdout = os.fdopen(writer, "w", buffering=1)
            from ansible.module_utils.testing import patch_module_args  # Not in 2.16, which must collect this file.

            with patch_module_args({"_ansible_no_log": True, **args}):
                importlib.import_module(f"{PLUGINS}.modules.{name}").main()
        except SystemExit:
            sys.stdout.flush()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as stream:
        output = stream.read()
    killed = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -9
    return {"failed": True, "rc": -9, "msg": "killed"} if killed else json.loads(output)


def request_for(source):
    # Nothing is compiled, and trying the real compilers would take most of a point's time.
    return {"version": source.version, "source_checksum": source.checksum, "build_env": {"CC": "true", "CXX": "true"}}


def install(home, source, **options):
    """Compile a source, unless it is installed. True if anything changed."""
    request = request_for(source)

    def compile_it(attempt):
        where = {"version": source.version, "url": source.path.as_uri(), "checksum": source.checksum}
        fetched = module("otp_fetch", home, **where, attempt=attempt)
        module("otp_build", home, **request, src=fetched["path"], min_free_mb=1, attempt=attempt)

    return _attempt(home, {**request, **options}, compile_it)


def unpack(home, request, **origin):
    """As install(), from a binary."""
    return _attempt(home, request, lambda attempt: module("otp_unpack", home, **request, **origin, attempt=attempt))


def _attempt(home, request, make_tree, may_restart=True):
    attempt = None
    try:
        begun = module("otp_attempt", home, **request)
        if begun["status"] == "installed":
            return begun["changed"]
        attempt = begun["attempt"]
        make_tree(attempt)
        return module("otp_attempt", home, state="committed", attempt=attempt)["changed"]
    except Failed as failure:
        if attempt:
            with contextlib.suppress(Failed):
                module("otp_attempt", home, state="failed", attempt=attempt, cause=failure.result)
        if not may_restart or failure.result["error"] != "worker_crashed":
            raise
    return _attempt(home, request, make_tree, may_restart=False)
