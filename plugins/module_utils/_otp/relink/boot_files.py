"""Making the boot files that a release would have had, if it had been built on another patch of OTP.

Changing the versions in a boot file is not enough, since modules come and go within a major. Making it anew would lose
what Mix adds, such as config providers. So the new runtime makes a boot script for OTP's applications alone, and each
of the release's boot files takes only the matching instructions from that. The release's own code is not on that VM's
path, and its boot files are only read as terms.
"""

from __future__ import annotations

import re
import tempfile
import typing as t
from pathlib import Path

from ..._core.tree import Tree
from ..inspection import runtime
from ..inspection.relinks import Relink
from ..verify import probe
from . import start_scripts
from .refusals import Checks
from .release import BuiltRelease, Starter

_TIMEOUT = 120  # seconds
_TERM_MARK = b"\x83"  # Every term in the external format begins with it.
_VERSION_IN_REL = re.compile(r"""(\{\s*'?(\w+)'?\s*,\s*")[\w.+-]+(?=")""", re.ASCII)
_SPLICE = r"""#!/usr/bin/env escript
-mode(interpret).

main([Libraries | Files]) ->
    case systools:make_script("otp", [silent, no_warn_sasl, no_dot_erlang]) of
        {ok, _, _} ->
            {ok, [{release, _, _, Applications}]} = file:consult("otp.rel"),
            {script, _, Reference} = read("otp.boot"),
            [splice(File, {Libraries, Applications, Reference}) || File <- Files];
        {error, _, {undefined_applications, Names}} ->
            lacks(Names)
    end,
    io:format("~nfinished~n").

read(File) -> {ok, Bytes} = file:read_file(File), binary_to_term(Bytes).

lacks(Names) -> [io:format("~nlacks ~ts~n", [Name]) || Name <- Names].

splice(File, New) ->
    {script, Name, Old} = read("old/" ++ File),
    Script = {script, Name, walk(Old, New)},
    ok = file:write_file("new/" ++ File, term_to_binary(Script)),
    Text = unicode:characters_to_binary(io_lib:format("%% coding: utf-8~n~tp.~n", [Script])),
    ok = file:write_file("new/" ++ filename:rootname(File) ++ ".script", Text).

walk([{path, Paths}, {primLoad, Modules} | Rest], {_, _, Reference} = New) ->
    Loaded = modules([application(Path) || Path <- Paths], Reference, Modules),
    [instruction({path, Paths}, New), {primLoad, Loaded} | walk(Rest, New)];
walk([Instruction | Rest], New) -> [instruction(Instruction, New) | walk(Rest, New)];
walk([], _) -> [].

%% The modules that the reference loads after a path of these applications.
modules(Names, [{path, Paths}, {primLoad, Modules} | Rest], Own) ->
    case [application(Path) || Path <- Paths] of Names -> Modules; _ -> modules(Names, Rest, Own) end;
modules(Names, [_ | Rest], Own) -> modules(Names, Rest, Own);
modules(_, [], Own) -> Own.

instruction({path, Paths}, New) -> {path, [path(Path, New) || Path <- Paths]};
instruction(Own, {_, _, Reference}) ->
    hd([Theirs || Theirs <- Reference, subject(Theirs) =:= subject(Own), subject(Own) =/= none] ++ [Own]).

subject({preLoaded, _}) -> preloaded;
subject({kernelProcess, application_controller, _}) -> controller;
subject({apply, {application, load, [{application, Name, _}]}}) -> {load, Name};
subject(_) -> none.

path(Path, {Libraries, Applications, _}) ->
    Name = application(Path),
    case {lists:keyfind(Name, 1, Applications), lists:prefix(Libraries ++ "/", Path)} of
        {{_, Version}, _} -> lists:concat([Libraries, "/", Name, "-", Version, "/ebin"]);
        {false, true} -> lacks([Name]), Path;
        {false, false} -> Path
    end.

application(Path) -> list_to_atom(hd(string:split(filename:basename(filename:dirname(Path)), "-"))).
"""


def for_tree(checks: Checks, tree: Tree) -> dict[str, bytes]:
    """Return the new files for the release's directory, by their names."""
    release, offered = checks.release, runtime.applications_of(tree)
    versions = {name: offered[name] for name in release.otp}
    old, starter = release.boot_files, release.known_starter()
    new = _spliced(checks, starter, tree, versions)
    new.update({name: _rel_with(text, versions) for name, text in old.items() if name.endswith(".rel")})
    if starter.is_mix:
        elixir = start_scripts.elixir_on(old["elixir"].decode("latin-1"), _as_latin_1(tree.path / "lib/erlang"))
        new.update({"elixir": elixir.encode("latin-1"), **({"iex": old["iex"]} if "iex" in old else {})})
    return new


def relinked_file(release: BuiltRelease, relink: Relink) -> bytes:
    """Return the version of the release's file that makes it boot from the relink's directory."""
    erts = runtime.applications_of(relink.tree)["erts"]
    if release.known_starter().is_mix:
        return f"{erts} {relink.name}\n".encode()
    script, directory = release.original(relink.file).decode("latin-1"), relink.tree.path / f"lib/erlang/erts-{erts}"
    return start_scripts.relx_on(script, _as_latin_1(directory), relink.suffix).encode("latin-1")


def _spliced(checks: Checks, starter: Starter, tree: Tree, versions: t.Mapping[str, str]) -> dict[str, bytes]:
    release, seal = checks.release, tree.record()
    boots = {name: data for name, data in release.boot_files.items() if name.endswith(".boot")}
    if not boots or not all(data.startswith(_TERM_MARK) for data in boots.values()):
        raise checks.unreadable("One of them is missing, or is no regular file with a boot script.")
    listed = ", ".join(f'{{{name}, "{version}"}}' for name, version in versions.items() if name != "erts")
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as scratch:
        for name in ("old", "new"):
            Path(scratch, name).mkdir()
        for name, data in boots.items():
            Path(scratch, "old", name).write_bytes(data)
        Path(scratch, "otp.rel").write_text(f'{{release, {{"otp", "1"}}, {{erts, "{versions["erts"]}"}}, [{listed}]}}.')
        Path(scratch, "splice").write_text(_SPLICE)
        arguments = ["-run", "escript", "start", "-extra", "splice", starter.libraries, *boots]
        ended = probe.run_vm(tree.path, (seal and seal.verify_flags) or (), arguments, _TIMEOUT, scratch)
        if missing := sorted(set(re.findall(r"^lacks (.*)$", ended.output, re.M))):
            raise checks.lacks(missing)
        if "\nfinished\n" not in ended.output:
            probe.refuse_interrupted(ended, f"The VM in {tree.path}", _TIMEOUT)
            # The rest of a crash report could quote the release's settings.
            raise checks.unreadable(
                f"The VM ended with status {ended.code}: {ended.output.strip().partition('{')[0][:200]}"
            )
        return {path.name: path.read_bytes() for path in Path(scratch, "new").iterdir()}


def _rel_with(text: bytes, versions: t.Mapping[str, str]) -> bytes:
    def replaced(found: re.Match[str]) -> str:
        return found[1] + versions[found[2]] if found[2] in versions else found[0]

    return _VERSION_IN_REL.sub(replaced, text.decode("latin-1")).encode("latin-1")


def _as_latin_1(path: Path) -> str:
    return bytes(path).decode("latin-1")
