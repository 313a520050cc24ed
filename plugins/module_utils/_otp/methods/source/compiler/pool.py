"""Warm Erlang compilers, which spare each of a thousand `erlc` calls the start of a VM.

OTP's own compile server will not do. It serves one directory at a time, so applications cannot be built side by side,
and it listens on the network with a fixed cookie. Here, erlc starts a small script in place of `erl` (ERLC_EMULATOR),
which asks through a FIFO in a private directory. Whatever the pool declines or fails at, the script runs the usual way.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import tempfile
import threading
import typing as t
from pathlib import Path

from .reuse import Beams, ErlcCall

# What would make a fresh VM behave differently from a warm one.
_SETTINGS = ("ERL_FLAGS", "ERL_AFLAGS", "ERL_ZFLAGS", "ERL_LIBS", "ERL_COMPILER_OPTIONS")
_CLIENT = """#!/bin/sh
pool={directory}
if mkfifo "$pool/$$.reply" 2>/dev/null; then
    printf '%s\\0' "$PWD" "${{PATH%%:*}}" {settings} "$@" > "$pool/$$.request" || exit 1
    {{ echo $$ > "$pool/queue"; read -r reply; }} <> "$pool/$$.reply"
    [ "$reply" = done ] && exit 0
fi
unset ERLC_EMULATOR
exec erl "$@"
"""
_ERLC_STARTS = "-noinput -mode minimal -boot no_dot_erlang -s erl_compile compile_cmdline"
_VM_FLAGS = "+S 1 +SDcpu 1 +SDio 1 +sbwt none +sbwtdcpu none +sbwtdio none -noshell -mode minimal -boot no_dot_erlang"
_ENDED = b"erlmcp-compiled "
# The path is set again for each job, since the bootstrap system grows. What a job loaded from its own path is unloaded.
# A large first heap saves a tenth of the compiler's time in garbage collection.
_WORKER = r"""
erlang:system_flag(min_heap_size, 1000000),
Lib = code:lib_dir(),
Text = fun(Bytes) -> unicode:characters_to_list(list_to_binary(Bytes), file:native_name_encoding()) end,
Dirs = fun(Names) -> lists:filter(fun filelib:is_dir/1, [filename:absname(Text(Name)) || Name <- Names]) end,
Compile = fun({Directory, Before, After, Args}) ->
    ok = file:set_cwd(Text(Directory)),
    {ok, Cwd} = file:get_cwd(),
    true = code:set_path(Dirs(lists:reverse(Before)) ++ filelib:wildcard(Lib ++ "/*/ebin") ++ Dirs(After)),
    Result = erl_compile:compile(lists:map(Text, Args), Cwd),
    Before ++ After == [] orelse [{code:delete(M), code:purge(M)} ||
        {M, File} <- code:all_loaded(), is_list(File), not lists:prefix(Lib, File)],
    Result
end,
(fun Serve() ->
    case io:read('') of
        {ok, Job} ->
            {_, Ref} = spawn_monitor(fun() -> exit(Compile(Job)) end),
            receive {'DOWN', Ref, _, _, Why} -> io:format("~nerlmcp-compiled ~w~n", [Why == ok]) end,
            Serve();
        _ -> halt()
    end
end)().
"""


@contextlib.contextmanager
def compilers(top: Path, env: dict[str, str], log: t.BinaryIO, beams: Beams | None) -> t.Iterator[dict[str, str]]:
    """Yield what to add to make's environment. VMs start on demand, so there are never more than make has jobs."""
    directory = Path(tempfile.mkdtemp(prefix="pool-", dir=top.parent))
    try:
        os.mkfifo(directory / "queue")
    except OSError:  # Some shared directories have no FIFOs.
        yield {}
        return
    settings = " ".join(f'"${name}"' for name in _SETTINGS)
    (directory / "erl").write_text(_CLIENT.format(directory=shlex.quote(str(directory)), settings=settings))
    (directory / "erl").chmod(0o700)
    pool = _Pool(directory, top / "bootstrap/bin", env, log, beams)
    with open(directory / "queue", "r+b", buffering=0) as queue:
        listener = threading.Thread(target=pool.listen, args=(queue,), daemon=True)
        listener.start()
        try:
            yield {"ERLC_EMULATOR": str(directory / "erl"), "ERLC_USE_SERVER": "no"}
        finally:
            queue.write(b"\n")
            listener.join()
            pool.close()


class _Pool:
    def __init__(self, directory: Path, bootstrap: Path, env: dict[str, str], log: t.BinaryIO, beams: Beams | None):
        self.directory, self.bootstrap, self.env, self.log, self.beams = directory, bootstrap, env, log, beams
        self.idle: list[subprocess.Popen[bytes]] = []
        self.started: list[subprocess.Popen[bytes]] = []
        self.failures = 0

    def listen(self, queue: t.BinaryIO) -> None:
        while client := queue.readline().strip().decode():
            threading.Thread(target=self._answer, args=(client,), daemon=True).start()

    def close(self) -> None:
        for worker in self.started:
            _end(worker)

    def _answer(self, client: str) -> None:
        request, reply, done = self.directory / f"{client}.request", self.directory / f"{client}.reply", False
        with contextlib.suppress(Exception):  # The script then compiles for itself, and reports any real fault.
            job = self._parse(os.fsdecode(request.read_bytes()).split("\0")[:-1])
            request.unlink()
            done = bool(job and (self.beams.make(job, self._compile) if self.beams else self._compile(job)))
        with contextlib.suppress(OSError), open(os.open(reply, os.O_WRONLY | os.O_NONBLOCK), "wb") as stream:
            stream.write(b"done\n" if done else b"declined\n")
            reply.unlink()

    def _parse(self, words: list[str]) -> ErlcCall | None:
        expected = [str(self.bootstrap), *(self.env.get(name, "") for name in _SETTINGS)]
        cwd, found, argv = words[0], words[1 : len(expected) + 1], words[len(expected) + 1 :]
        paths: dict[str, list[str]] = {"-pa": [], "-pz": []}
        flags, rest = [], iter(argv)
        for word in iter(rest.__next__, "-extra"):
            if word in paths:
                paths[word].append(next(rest))
            elif not word.startswith("+") and not word.isdigit():  # Those only tune the VM.
                flags.append(word)
        args = list(rest)
        known = set(flags) <= set(_ERLC_STARTS.split()) and args[-1].endswith((".erl", ".yrl", ".xrl", ".mib", ".bin"))
        return ErlcCall(cwd, paths["-pa"], paths["-pz"], args) if known and found == expected else None

    def _compile(self, job: ErlcCall) -> bool:
        if self.failures > 10:  # This OTP's compiler is not one that we can drive.
            return False
        try:
            worker = self.idle.pop()
        except IndexError:
            argv = [str(self.bootstrap / "erl"), *_VM_FLAGS.split(), "-eval", _WORKER]
            pipe = subprocess.PIPE
            worker = subprocess.Popen(
                argv, cwd=self.directory, env=self.env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
            )
            self.started.append(worker)
        said = _ask(worker, job)
        if said is None:
            self.failures += 1
            _end(worker)
            return False
        self.idle.append(worker)
        self.log.write(said)
        return True


def _ask(worker: subprocess.Popen[bytes], job: ErlcCall) -> bytes | None:
    """The compiler's warnings, or None if it failed."""
    stdin, stdout = t.cast("t.IO[bytes]", worker.stdin), t.cast("t.IO[bytes]", worker.stdout)
    lists = ([list(os.fsencode(word)) for word in words] for words in job[1:])
    said = b""
    with contextlib.suppress(OSError):
        stdin.write(f"{{{list(os.fsencode(job.cwd))}, {', '.join(map(str, lists))}}}.\n".encode())
        stdin.flush()
        while line := stdout.readline(4096):
            if line.startswith(_ENDED):
                return said if line.split()[1] == b"true" else None
            said += line if line.strip() and len(said) < 65536 else b""
    return None


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(OSError), worker:  # Closes its pipes, and waits.
        pass
