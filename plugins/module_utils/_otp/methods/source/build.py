"""The `source` method: from a tarball to a compiled tree.

configure and make are other people's scripts and do not need root, so another user runs them.
"""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import shutil
import time
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...._core import files, manifest
from ...._core.errors import BeamError, Code, explain
from ...._core.home import notes_dir
from ...._core.owners import User
from ...._core.tree import Tree
from ...._events.outbox import emit
from ...._host import durable, privilege, processes, supervisor
from ...._host.home import Home
from ...._host.locks import locked
from ...._host.runner import in_child
from ...attempt import preflight
from ...attempt.attempt import BUILD_GRACE
from ...attempt.steps import JobStep, StepOptions, announced
from ...model.request import Request
from ...store.store import Store
from ...transfer import archive
from ..method import Method
from ..registry import SOURCE
from ..staging import Filled
from . import container, fetch
from .compiler import patches, toolchain
from .compiler.run import CompileJob, compile_otp
from .compiler.schedule import auto_jobs

# Debian's policy, systemd and Red Hat all leave the ids just below nobody's unassigned.
_SPARE_IDS = range(65533, 65519, -1)
_TREE_MB = 300


def choose_user(name: str | None) -> User | None:
    """The user to become, or None to stay as we are."""
    if privilege.has_left_root():
        return None  # In a home that is not root's, its owner builds.
    if name:
        try:
            user = pwd.getpwnam(name)
        except KeyError:
            raise BeamError(
                Code.INVALID_INPUT, f"build_user: the host has no user {name!r}.", "Name one it has."
            ) from None
        if user.pw_uid == os.geteuid():
            return None
        if os.geteuid() != 0:
            raise BeamError(
                Code.PERMISSION_DENIED, f"build_user: only root can become {name}.", "Use become, or unset it."
            )
        return User.of(user.pw_uid)
    if os.geteuid() != 0:
        return None
    with contextlib.suppress(KeyError, ValueError):
        if uid := int(os.environ.get("SUDO_UID", "0")) or _first_ancestor_not_root():
            return User.of(pwd.getpwuid(uid).pw_uid)
    # Not nobody, as whom other services run: they could change the build.
    taken = {entry.pw_uid for entry in pwd.getpwall()} | {entry.gr_gid for entry in grp.getgrall()}
    return User.of(next((uid for uid in _SPARE_IDS if uid not in taken), _SPARE_IDS[0]))


def _become(user: User, directories: list[Path], access: int) -> None:
    """Become the build's user, and raise unless that user has this access to each directory."""
    try:
        privilege.become(user)
    except OSError as error:  # As in a container that has only one user id.
        cause = f"The build cannot run as the user {user.name}: {error.strerror}."
        raise BeamError(Code.PERMISSION_DENIED, cause, "Set otp_build_user to another user, or to root.") from None
    for directory in directories:
        if not os.access(directory, access):
            raise BeamError(
                Code.PERMISSION_DENIED,
                f"The build runs as the user {user.name}, who cannot reach {directory}.",
                "Choose a home that all may enter, or set build_user (otp_build_user in the role) to root.",
            )


def _first_ancestor_not_root() -> int:
    """su and doas leave no variable, but the login's shell is still above us."""
    process = processes.find(os.getppid())
    while process and process.pid > 1:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
            if uid := int(status.partition("\nUid:")[2].split()[0]):
                return uid
        process = processes.find(process.parent)
    return 0


@dataclass(frozen=True)
class Builder:
    """The options of otp_build that do not change its result."""

    src: str | None
    patch_texts: list[str]
    build_jobs: str
    build_user: str | None
    build_image: str | None
    docker_host: str | None
    min_free_mb: int
    max_build_mb: int

    def jobs(self) -> int:
        if self.build_jobs == "auto":
            return auto_jobs()
        if not (self.build_jobs.isascii() and self.build_jobs.isdigit() and int(self.build_jobs) > 0):
            raise BeamError(Code.INVALID_INPUT, f"build_jobs is {self.build_jobs!r}.", "Give auto, or a number from 1.")
        return int(self.build_jobs)


class SourceMethod(Method):
    def __init__(self, home: Home, request: Request, builder: Builder, options: StepOptions, check_mode: bool) -> None:
        super().__init__(request, JobStep(home, "build", SOURCE, request.name, "", options, BUILD_GRACE))
        self.builder = builder
        self.check_mode = check_mode
        self.user: User | None = None
        self.source = ""
        self.warnings: list[str] = []
        self._measure_at = 0.0
        self._phases_announced = 0

    def check(self) -> None:
        self.check_host()
        if not self.check_mode:  # In check mode the fetch before us has made no file.
            self.source = self._identify_source()

    def check_host(self) -> None:
        """All that can be known before the source is here."""
        builder, version = self.builder, self.request.version
        builder.jobs()
        preflight.refuse_unfit(self.home)
        if builder.patch_texts and not shutil.which("patch"):
            raise BeamError(Code.MISSING_TOOLS, "Patches need the program patch.", "Install the package patch.")
        if builder.build_image:  # In a container, configure and make have a user and a directory of their own.
            container.check_image(builder.build_image, builder.docker_host)
        else:
            preflight.refuse_unfit_to_compile(self.home, version)
            self.user = user = choose_user(builder.build_user)
            if user:  # Before any download. The build's own directories are yet to be made, below these.
                places = [preflight.nearest_existing(path) for path in (self.home.root, self.home.build_dir)]
                in_child(lambda: _become(user, places, os.X_OK))
            self.warnings = toolchain.check(version, self.request.build_options)
        self._check_space(self.home.build_dir, builder.min_free_mb)
        self._check_space(self.home.root, min(builder.min_free_mb, _TREE_MB))

    def fill(self, tree: Tree) -> Filled:
        scratch = Store(self.home).scratch_of(tree)
        durable.make_dirs(scratch, "build")
        ccache = self._ccache_dir()
        if self.user:
            for directory in filter(None, (scratch, tree.path, ccache)):
                os.chown(directory, self.user.uid, self.user.gid)

        def watch() -> None:
            self._announce_phases()
            self._limit_size(scratch)

        with self._log() as log, announced(self.home, "build", {"version": self.request.version, "log": log.name}):
            try:
                warnings = self.step.supervised(lambda: self._compile(scratch, tree, log, ccache), watch)
            except (BeamError, OSError) as cause:
                error = explain(cause)
                error.details.setdefault("phase", self.step.job.status().progress.get("phase"))
                error.details["log"] = log.name
                error.remedy = f"{error.remedy} The full log is {log.name}.".strip()
                raise error from None
            finally:
                self._announce_phases()
                if self.builder.build_image:
                    container.remove_containers(self.builder.docker_host, tree.path)
        official = fetch.known_checksum(self.home, self.request.version, None)
        chosen = not official or self.source != f"sha256:{official.sha256}"
        return {"source": self.source, "source_chosen": chosen, "warnings": [*self.warnings, *warnings]}

    @staticmethod
    def _check_space(directory: Path, needed_mb: int) -> None:
        free_mb = shutil.disk_usage(preflight.nearest_existing(directory)).free // 2**20
        if free_mb < needed_mb:
            raise BeamError(
                Code.NO_SPACE,
                f"A build needs {needed_mb} MB free in {directory}, which has {free_mb} MB.",
                "Free some, then run again.",
                phase="preflight",
            )

    def _identify_source(self) -> str:
        src, wanted = self.builder.src, self.request.source
        if not src or not files.is_regular(src):
            raise BeamError(
                Code.INVALID_INPUT, f"src must be a source tarball on the host, not {src!r}.", "See otp_fetch."
            )
        if wanted.startswith("git:"):
            return wanted
        found = f"sha256:{manifest.sha256_file(src)}"
        if wanted not in ("", found):
            raise BeamError(
                Code.CHECKSUM_MISMATCH, f"{src} is {found}, but source_checksum says {wanted}.", "Fetch it again."
            )
        return found

    def _compile(self, scratch: Path, tree: Tree, log: t.BinaryIO, ccache: Path | None) -> list[str]:
        """The worker. Returns warnings."""
        builder, options = self.builder, self.request.build_options

        phases: dict[object, None] = {}  # All so far, since the supervisor may not look during a short one.

        def report(**progress: object) -> None:
            phases[progress["phase"]] = None
            with contextlib.suppress(OSError):
                self.report(**progress, phases=list(phases))

        report(phase="extract")
        with files.open_regular(str(builder.src)) as tarball:
            _yield_the_cpu()
            if self.user:
                os.chown(self.step.job.directory / "progress", self.user.uid, -1)
                _become(self.user, [scratch, tree.path], os.W_OK | os.X_OK)
                supervisor.die_with_parent()  # Changing user clears it.
            (scratch / "src").mkdir()
            archive.extract(tarball, scratch / "src", builder.max_build_mb * 2**20)
        top = archive.top_of(scratch / "src").rename(scratch / "otp")
        self._check_top(top)
        patched = patches.apply(top, builder.patch_texts, log)
        job = CompileJob(top, tree.path, self.request.version, options, builder.jobs(), patched)
        if builder.build_image:
            return container.compile_in_image(builder.build_image, builder.docker_host, job, log, report)
        return compile_otp(job, log, report, ccache)

    def _check_top(self, top: Path) -> None:
        if not (top / "configure").is_file():
            raise BeamError(
                Code.BAD_ARCHIVE,
                f"{self.builder.src} has no configure script.",
                "Use OTP's release tarball, otp_src_<version>.tar.gz.",
            )
        label, expected = top / "OTP_VERSION", self.request.version
        found = label.read_text(errors="replace").strip() if label.is_file() else expected
        if found != expected:
            raise BeamError(
                Code.VERSION_MISMATCH,
                f"The source is of OTP {found}, not {expected}.",
                "Correct the version or the source.",
                expected=expected,
                found=found,
            )

    def _ccache_dir(self) -> Path | None:
        if self.builder.build_image or not shutil.which("ccache"):
            return None
        directory = self.home.cache_dir / f"ccache-{self.user.uid if self.user else os.geteuid()}"
        durable.make_dirs(directory, "ccache")
        return directory

    @contextlib.contextmanager
    def _log(self) -> t.Iterator[t.BinaryIO]:
        path = self.home.root / f"logs/build-{self.request.version}.log"
        durable.make_dirs(path.parent, "log")
        with contextlib.ExitStack() as stack:
            try:
                # Not a lock on the log itself, which any user could take.
                stack.enter_context(locked(notes_dir(self.home) / f"log-{self.request.version}.lock", timeout=0))
            except BeamError:  # The same version is being built with other options.
                path = path.with_name(f"build-{self.request.name}.log")
            log = stack.enter_context(open(str(path), "ab", buffering=0))
            log.truncate(0)
            yield t.cast("t.BinaryIO", log)

    def _announce_phases(self) -> None:
        for phase in self.step.job.status().progress.get("phases", [])[self._phases_announced :]:
            self._phases_announced += 1
            emit(self.home, "build.phase", {"version": self.request.version, "phase": phase})

    def _limit_size(self, scratch: Path) -> None:
        began = time.monotonic()
        if began < self._measure_at:
            return
        size = 0
        for directory, _directories, names in os.walk(scratch):
            for name in names:
                with contextlib.suppress(OSError):  # The build removes files as we count.
                    size += os.lstat(f"{directory}/{name}").st_blocks * 512
        # Measuring takes at most a 200th of the time.
        self._measure_at = began + min(max(0.5, 200 * (time.monotonic() - began)), 30)
        if size > self.builder.max_build_mb * 2**20:
            raise BeamError(
                Code.BUILD_TOO_LARGE,
                f"The build directory passed {self.builder.max_build_mb} MB.",
                "Raise max_build_mb, or build less.",
            )


def _yield_the_cpu() -> None:
    os.nice(10)
    # Where the scheduler groups by session, nice counts only within one, and a job has a session of its own.
    with contextlib.suppress(OSError), open("/proc/self/autogroup", "wb", buffering=0) as group:
        group.write(b"10")
