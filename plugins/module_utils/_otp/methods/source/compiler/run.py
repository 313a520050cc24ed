"""From an extracted source tree to an installed prefix."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import time
import typing as t
from pathlib import Path

from ....._core.errors import BeamError, Code, explain
from ....model.options import DEPENDANTS, BuildOptions, changes_erlang_code
from . import output, patches, pool, reproducible, reuse, schedule
from .toolchain import compatibility_flags, environment, openssl_prefix, program

_PLT_APPLICATIONS = ("erts", "kernel", "stdlib", "crypto", "public_key", "ssl")
_OPEN_FILES = 4096


class CompileJob(t.NamedTuple):
    top: Path  # the extracted source
    prefix: Path
    version: str
    options: BuildOptions
    jobs: int
    patched: t.Sequence[str] = ()  # the files that patches have changed, relative to `top`


def compile_otp(
    job: CompileJob, log: t.BinaryIO, report: t.Callable[..., None], ccache_dir: Path | None = None
) -> list[str]:
    """Configure, make and install, using the parent of the source as scratch. Returns warnings."""
    _allow_open_files()
    build = _Compilation(job, log, report)
    try:
        build.configure(job.version)
        with contextlib.ExitStack() as stack:
            build.make(stack, ccache_dir)
            build.install()
    except OSError as error:
        cause = explain(error)
        code = Code.NO_SPACE if cause.code is Code.NO_SPACE else Code.BUILD_FAILED
        said = f"The build failed in {build.phase}: {cause.cause}"
        raise BeamError(code, said, cause.remedy, phase=build.phase, first_error=str(error)) from error
    return build.warnings


def _allow_open_files() -> None:
    """macOS starts processes with a limit of 256, which is too few for its clang to link the emulator."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < _OPEN_FILES:
        raised = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))


class _Compilation:
    def __init__(self, job: CompileJob, log: t.BinaryIO, report: t.Callable[..., None]) -> None:
        self.top = top = job.top.resolve()
        self.prefix = job.prefix
        self.options = options = job.options
        self.jobs = job.jobs
        self.patched = job.patched
        self.recompile = changes_erlang_code(options, job.patched)
        self.log = log
        self.report = report
        (top.parent / "tmp").mkdir(exist_ok=True)
        # A VM sizes its port table by the limit on open files: gigabytes, in some containers.
        self.env = {"ERL_MAX_PORTS": "4096", **environment(options, top.parent / "tmp"), "ERL_TOP": str(top)}
        self.gnu_make = program(self.env, "gmake", "make") or "make"
        self.phase = "configure"
        self.warnings: list[str] = []

    def configure(self, version: str) -> None:
        self._begin("configure")
        if self.recompile and (self.top / "prebuilt.files").exists():
            with patches.keeping(self.top, self.patched):
                self._run("./otp_build", "remove_prebuilt_files")
        patches.refresh_bootstrap_headers(self.top, self.patched)
        self.env["CFLAGS"] = " ".join([self.env["CFLAGS"], *compatibility_flags(version, self.options)])
        for name in ("CFLAGS", "CXXFLAGS"):
            self.env[name] = " ".join([self.env[name], *reproducible.compiler_flags(self.top, self.options)])
        flags = [f"--prefix={self.prefix}", *self.options.flags, *(f"--without-{app}" for app in self.options.skip)]
        if openssl := openssl_prefix(self.options):
            flags.append(f"--with-ssl={openssl}")
        self._run("./configure", *flags, *reproducible.configure_flags(self.top, self.options))
        reproducible.hide_build_directory(self.top)
        self._check_applications()

    def _check_applications(self) -> None:
        """configure succeeds whatever it has to leave out."""
        skipped = schedule.skipped(self.top)
        unusable = dict(skipped)
        wx = self.top / "lib/wx/config.mk"
        if wx.exists() and re.search(rb"^CAN_BUILD_DRIVER *= *false", wx.read_bytes(), re.M):
            unusable.setdefault("wx", "wxWidgets or OpenGL was not found")
        for app in self.options.required_applications():
            if app in unusable:
                first = f"{app} would be left out: {unusable[app]}"
                raise BeamError(
                    Code.BUILD_FAILED,
                    f"The build failed in configure: {first}.",
                    "Install what it lacks (see otp_dependencies).",
                    phase="configure",
                    first_error=first,
                )
        for app, reason in sorted(unusable.items()):
            if app not in self.options.skip and (app != "jinterface" or "--without-javac" not in self.options.flags):
                self.warnings.append(
                    f"This OTP has no working {app}: {reason}. Name it in build_skip if that is meant."
                )
        for app in skipped:
            for dependant in set(DEPENDANTS.get(app, ())) - set(skipped):
                with contextlib.suppress(FileNotFoundError):
                    (self.top / "lib" / dependant / "SKIP").write_text(f"It needs {app}.\n")

    def make(self, stack: contextlib.ExitStack, ccache_dir: Path | None) -> None:
        self._begin("make")
        beams = None
        if ccache_dir and program(self.env, "ccache") and self._can_write(ccache_dir):
            beams = reuse.Beams(self.top, self.env, ccache_dir)
            self.env = reuse.ccache(self.top, self.env, ccache_dir)
        plan = schedule.write(self.top)
        progress = _Progress(schedule.file_count(self.top), self.report)
        if plan:
            self.env = {**self.env, **stack.enter_context(pool.compilers(self.top, self.env, self.log, beams))}
            # Working out which headers each C file reads serves only a second build in the same tree.
            self.env["ERTS_SKIP_DEPEND"] = "true"
            outcome = self._try_make("-f", str(plan), watch=progress.read)
            if outcome.code and (outcome.no_space or outcome.no_memory):
                raise outcome.error(self.phase)
            if outcome.code:
                output.note(self.log, "The side-by-side build stopped. Going on with the plain recipe.")
                del self.env["ERTS_SKIP_DEPEND"]
        self._make(watch=progress.read)
        if self.recompile and (self.top / "erts/preloaded/src/Makefile").exists():
            self._rebuild_preloaded()
        if beams:
            output.note(self.log, f"{beams.reused} Erlang modules came from earlier builds.")
        for kind in self.options.emulators:
            self.report(phase="make", progress=f"the {kind} emulator")
            self._make("-C", "erts/emulator", f"TYPE={kind}", "generate")
            self._make("-C", "erts/emulator", kind)
        if self.options.docs:
            self.report(phase="make", progress="documentation")
            self._make("docs", "DOC_TARGETS=chunks")  # The other formats need tools that are downloaded in mid-build.

    def _rebuild_preloaded(self) -> None:
        """The emulator contains these modules, and only an emulator can compile them. So it is linked twice."""
        self.report(phase="make", progress="the preloaded modules")
        path = self.env["PATH"]
        self.env["PATH"] = f"{self.top}/bootstrap/bin{os.pathsep}{path}"
        try:
            self._make("-C", "erts/preloaded/src", "clean")
            self._make("-C", "erts/preloaded/src", "opt")
            self._make("-C", "erts/preloaded/src", "copy")
        finally:
            self.env["PATH"] = path
        self._make()

    def install(self) -> None:
        """With one job: the install rules race to make their directories."""
        self._begin("install")
        root = self.prefix / "lib/erlang"
        self._run(self.gnu_make, "install")
        for kind in self.options.emulators:
            self._run(self.gnu_make, "-C", "erts/emulator", "release", f"TYPE={kind}", f"TESTROOT={root}")
        if self.options.docs:
            self._run(self.gnu_make, "install-docs", "DOC_TARGETS=chunks")
        if self.options.plt:
            self.report(phase="install", progress="Dialyzer's PLT")
            (root / "dialyzer").mkdir(exist_ok=True)
            argv = [f"{self.prefix}/bin/dialyzer", "--build_plt", "--output_plt", f"{root}/dialyzer/otp.plt"]
            self._run(*argv, "--apps", *_PLT_APPLICATIONS, passes=(0, 2))  # 2 means that it had warnings.
            if not (root / "dialyzer/otp.plt").is_file():  # A VM that gets SIGTERM ends with status 0.
                raise BeamError(Code.WORKER_CRASHED, "Dialyzer was stopped before it wrote the PLT.", "Run again.")

    def _begin(self, phase: str) -> None:
        self.phase = phase
        self.report(phase=phase, progress="")

    def _run(self, *argv: str, passes: tuple[int, ...] = (0,)) -> None:
        outcome = output.run(list(argv), self.top, self.env, self.log)
        if outcome.code not in passes:
            raise outcome.error(self.phase)

    def _make(self, *args: str, watch: t.Callable[[str], None] | None = None) -> None:
        if (outcome := self._try_make(*args, watch=watch)).code:
            raise outcome.error(self.phase)

    def _try_make(self, *args: str, watch: t.Callable[[str], None] | None = None) -> output.CommandOutput:
        while True:
            argv = [self.gnu_make, f"-j{self.jobs}", "--no-print-directory", *args]
            outcome = output.run(argv, self.top, self.env, self.log, watch)
            if not (outcome.code and outcome.no_memory and self.jobs > 1):
                return outcome
            self.jobs //= 2
            self.warnings.append(f"A compiler ran out of memory, so the build went on with -j{self.jobs}.")

    def _can_write(self, directory: Path) -> bool:
        with contextlib.suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
        if not (usable := directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
            self.warnings.append(f"ccache was not used: the build's user cannot write to {directory}.")
        return usable


class _Progress:
    """Counts the lines that OTP's makefiles print for each file."""

    def __init__(self, files: int, report: t.Callable[..., None]) -> None:
        self.files, self.report = max(files, 1), report
        self.done, self.reported_at = 0, 0.0
        self.active: list[str] = []

    def read(self, line: str) -> None:
        if line.startswith(("CC\t", "CXX\t", "ERLC\t")):
            self.done += 1
        if found := re.fullmatch(r"=== (Entering|Leaving) application (\w+)", line):
            self.active = [app for app in self.active if app != found[2]]
            if found[1] == "Entering":
                self.active.append(found[2])
        if self.done and time.monotonic() > self.reported_at + 2:
            self.reported_at = time.monotonic()
            percent = min(99, 100 * self.done // self.files)
            self.report(phase="make", progress=f"{', '.join(self.active[:3]) or 'erts'} {percent}%")
