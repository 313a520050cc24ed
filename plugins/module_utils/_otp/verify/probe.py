"""Ask a runtime what it is and what it can do, in boots that the environment cannot fool."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import tempfile
import typing as t
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.manifest import VmReport
from ..._host.supervisor import Captured, capture
from ..model.request import PROBED_FEATURES

# Small tables and no busy waiting: a huge `ulimit -n` would otherwise cost gigabytes. No ~/.erlang is read.
_FLAGS = (
    "+S 1:1 +SDcpu 1:1 +SDio 1 +P 1024 +Q 1024 +sbwt none +sbwtdcpu none +sbwtdio none +fnu "
    "-noinput -boot no_dot_erlang"
)
_STARVED = ("Cannot allocate", "Resource temporarily unavailable", "Failed to create")
# How a VM says that a signal reached it, or killed the helper that it cannot do without.
_SIGNALLED = ("SIGTERM received", "Received SIGUSR1", "BREAK: (a)bort", "erl_child_setup closed")
# Signals that only another process sends. A VM's own faults raise others, such as SIGSEGV.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1)

_CHECKS = {
    "smoke": "2 = 1 + list_to_integer([$1])",
    "crypto": '<<16#ba7816bf8f01cfea:64, _:24/binary>> = crypto:hash(sha256, <<"abc">>)',
    "ssl": "{ok, _} = application:ensure_all_started(ssl), [_ | _] = ssl:cipher_suites(default, 'tlsv1.2')",
    "jit": "jit = erlang:system_info(emu_flavor)",
    "tls": """
        Key = [{key, {namedCurve, secp256r1}}, {digest, sha256}],
        Chain = #{root => Key, intermediates => [], peer => Key},
        #{server_config := Server, client_config := Client} =
            public_key:pkix_test_data(#{server_chain => Chain, client_chain => Chain}),
        {ok, Listener} = ssl:listen(0, [{ip, {127, 0, 0, 1}} | Server]),
        {ok, {Address, Port}} = ssl:sockname(Listener),
        spawn_link(fun() ->
            {ok, Plain} = ssl:transport_accept(Listener), {ok, Peer} = ssl:handshake(Plain),
            ssl:send(Peer, "ok"), receive never -> ok end
        end),
        Options = [{verify, verify_peer}, {server_name_indication, disable}, {active, false} | Client],
        {ok, Socket} = ssl:connect(Address, Port, Options, 20000),
        {ok, "ok"} = ssl:recv(Socket, 2, 20000)""",
    "priority_messages": """
        Alias = erlang:alias([priority]), self() ! ordinary, erlang:send(Alias, urgent, [priority]),
        urgent = receive First -> First end""",
    "tagged_monitors": """
        Ref = erlang:monitor(process, spawn(fun() -> ok end), [{tag, tool}]),
        {tool, Ref, process, _, _} = receive Down -> Down end""",
    "heap_limits": """
        Limit = {max_heap_size, #{size => 20000, kill => true, error_logger => false}},
        spawn_opt(fun() -> length(lists:seq(1, 1000000)) end, [monitor, Limit]),
        {'DOWN', _, process, _, killed} = receive Down -> Down end""",
    "hibernate": "erlang:send_after(1, self(), wake), ok = erlang:hibernate()",
    "nominal_types": """
        Parse = fun(Text) -> {ok, Tokens, _} = erl_scan:string(Text), {ok, F} = erl_parse:parse_form(Tokens), F end,
        Forms = lists:map(Parse, ["-module(m).", "-export_type([id/0]).", "-nominal id() :: binary()."]),
        {ok, m, _} = compile:forms(Forms)""",
}

# By default a VM meets SIGTERM by shutting down, in which our checks fail, and then ends with status 0.
_PROGRAM = """
    os:set_signal(sigterm, default),
    logger:set_primary_config(level, none),
    io:setopts([{encoding, unicode}]),
    Say = fun(Name, Text) -> io:format("~nMARK ~s ~ts~n", [Name, Text]) end,
    Try = fun(Name, Check) ->
        {_, Monitor} = spawn_monitor(fun() -> Check(), exit(passed) end),
        receive {'DOWN', Monitor, _, _, Why} -> Say(Name, io_lib:format("~0P", [Why, 12])) end
    end,
    Root = code:root_dir(),
    Say(root, Root),
    Say(erts, erlang:system_info(version)),
    case file:read_file(filename:join([Root, "releases", erlang:system_info(otp_release), "OTP_VERSION"])) of
        {ok, Version} -> Say(version, string:trim(Version));
        _ -> ok
    end,
    [Say(application, filename:basename(App, ".app")) || App <- filelib:wildcard("lib/*/ebin/*.app", Root)],
    CHECKS,
    case file:read_file("/proc/self/maps") of
        {ok, Maps} -> [Say(mapped, [$/, File]) || Line <- binary:split(Maps, <<10>>, [global]),
                                                  [_, File] <- [binary:split(Line, <<" /">>)]];
        _ -> ok
    end,
    Say(finished, "yes"),
    halt()."""

_BUNDLED_APPLICATIONS = ("kernel", "stdlib", "crypto")
_BUNDLED_PROGRAM = """
    <<_:32/binary>> = crypto:hash(sha256, <<>>),
    case file:read_file("/proc/self/maps") of {ok, Maps} -> io:put_chars(Maps); _ -> ok end,
    io:format("~nbundle_works~n"),
    halt()."""


def refuse_interrupted(ended: Captured, what: str, timeout: float) -> None:
    """Raise `verify_inconclusive` if a VM that gave no answer was timed out, starved or stopped by another process."""
    by_signal = -ended.code in _FROM_OUTSIDE or ended.code - 128 in _FROM_OUTSIDE
    said = any(sign in ended.output for sign in (*_STARVED, *_SIGNALLED))
    if ended.reason == "timeout":
        raise _inconclusive(f"{what} gave no answer in {timeout:g} s")
    if ended.reason == "stopped" or by_signal or said:
        raise _inconclusive(f"{what} was starved or killed")


def _inconclusive(cause: str) -> BeamError:
    return BeamError(
        Code.VERIFY_INCONCLUSIVE, f"{cause}, which proves nothing on a loaded host.", "Run again, or raise the timeout."
    )


def run_vm(prefix: Path, flags: t.Sequence[str], arguments: t.Sequence[str], timeout: float, scratch: str) -> Captured:
    """Run a small VM in a clean environment. It would load a .beam or .boot file in `scratch` before its own."""
    path = f"/usr/bin:/bin:{os.environ.get('PATH', '')}"
    env = {"PATH": path, "HOME": scratch, "LANG": "C", "ERL_CRASH_DUMP_SECONDS": "0"}
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, 1024), hard))
    try:
        return capture([str(prefix / "bin/erl"), *flags, *_FLAGS.split(), *arguments], env, timeout, scratch)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def probe(prefix: Path, timeout: float, flags: t.Sequence[str] = ()) -> VmReport:
    """Boot `prefix`/bin/erl. Raises `smoke_failed`, or `verify_inconclusive` when the host may be to blame."""
    mark = os.urandom(8).hex()
    checks = ", ".join(f"Try({name}, fun() -> {code} end)" for name, code in _CHECKS.items())
    program = " ".join(_PROGRAM.replace("CHECKS", checks).replace("MARK", mark).split())
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as empty:
        ended = run_vm(prefix, flags, ["-eval", program], timeout, empty)

    said: dict[str, list[str]] = {}
    noise = []
    for line in ended.output.splitlines():
        if line.startswith(f"{mark} "):
            name, _space, text = line[len(mark) + 1 :].partition(" ")
            said.setdefault(name, []).append(text)
        elif line.strip():
            noise.append(line.strip()[:300])
    # An answer that comes after our SIGTERM may be from a VM that was already shutting down.
    if ended.reason in ("timeout", "stopped") or "finished" not in said:
        refuse_interrupted(ended, f"The VM in {prefix}", timeout)
    if said and "finished" not in said and ended.code == 0:  # SIGQUIT halts a VM so, in silence.
        raise _inconclusive(f"The VM in {prefix} was killed")
    if "finished" not in said:
        raise BeamError(
            Code.SMOKE_FAILED,
            f"The VM in {prefix} does not run (status {ended.code}): {' '.join(noise[:4]) or 'no output'}.",
            "If it needs an emulator flag on this host, set otp_verify_flags." if ended.code < 0 else "",
        )
    failures = {name: said[name][0] for name in _CHECKS if said[name] != ["passed"]}
    return {
        "version": said.get("version", ["unknown"])[0],
        "erts": said["erts"][0],
        "root": said["root"][0],
        "applications": sorted(set(said.get("application", ()))),
        "features": {name: name not in failures for name in PROBED_FEATURES},
        "failures": {name: why for name, why in failures.items() if name not in PROBED_FEATURES},
        "mapped": sorted({path for path in said.get("mapped", ()) if ".so" in os.path.basename(path)}),
    }


def can_be_bundled(prefix: Path, report: VmReport, timeout: float, flags: t.Sequence[str], near: Path) -> bool:
    """Try the feature `bundling`: whether a release that includes this runtime's ERTS has crypto.

    `mix release` and `rebar3 release` copy the emulator and the applications, and nothing that lies beside them. This
    runs such a copy, which goes below `near` if the temporary directory is noexec.
    """
    root, erts = Path(report["root"]), f"erts-{report['erts']}"
    noexec = os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0)
    with tempfile.TemporaryDirectory(prefix=".erlmcp-", dir=near if noexec else None) as release:
        parts = [root / erts / "bin"]
        for application in _BUNDLED_APPLICATIONS:
            parts += [*root.glob(f"lib/{application}-*/ebin"), *root.glob(f"lib/{application}-*/priv")]
        for part in parts:
            shutil.copytree(part, release / part.relative_to(root), ignore_dangling_symlinks=True)
        shutil.copy(root / "bin/no_dot_erlang.boot", release)
        bindir = f"{release}/{erts}/bin"
        env = {"ROOTDIR": release, "BINDIR": bindir, "EMU": "beam", "PROGNAME": "erl", "HOME": release}
        env.update(PATH=os.defpath, ERL_CRASH_DUMP_SECONDS="0")
        argv = [f"{bindir}/erlexec", *flags, "+S", "1:1", "+Q", "1024", "+fnu", "-noinput"]
        ended = capture([*argv, "-boot", f"{release}/no_dot_erlang", "-eval", _BUNDLED_PROGRAM], env, timeout, release)
    if "\nbundle_works\n" not in ended.output:
        refuse_interrupted(ended, f"The copy of {prefix}", timeout)
        return False
    return f" {prefix}/" not in ended.output  # A library that it loads from here would be missing on another host.
