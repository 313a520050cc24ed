"""What every method provides, and how a module runs one."""

from __future__ import annotations

import abc
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code, explain
from ..._core.tree import Name, Tree
from ..._host.change import Change, Result
from ..._host.home import Home
from ..._host.http import Client
from ..attempt.attempt import DOWNLOAD_GRACE, Attempt
from ..attempt.search import Search, open_attempt, unresolved
from ..attempt.steps import JobStep, Overtaken, StepOptions, route_of
from ..model.request import Request, sha256_of
from ..store.apply import publish
from ..store.store import Store
from ..transfer.download import Checksum, download, is_cached, local_path
from .staging import Filled, Staging


class Method(abc.ABC):
    """A way to fill a tree."""

    def __init__(self, request: Request, step: JobStep) -> None:
        self.request = request
        self.step = step
        self.home = step.home

    @abc.abstractmethod
    def check(self) -> None:
        """The quick checks, made in the module. An error whose policy is SKIP means: not available on this host."""

    @abc.abstractmethod
    def fill(self, tree: Tree) -> Filled:
        """Put a runtime into the empty tree. This runs in the job, after check()."""

    def report(self, **progress: object) -> None:
        self.step.job.report(version=self.request.version, **progress)

    def install(self, check_mode: bool) -> Result:
        """Make a sealed tree for the caller's attempt. With no attempt, open one, and commit it at the end."""
        given = self.step.options.attempt
        if not given:
            return self._install_alone(check_mode)
        if Name.parse(given).request != self.request.name:
            raise BeamError(
                Code.INVALID_INPUT,
                "The attempt was begun with another version or other options.",
                "Give both tasks the same.",
            )
        return self._run(Attempt(self.home, given), check_mode)

    def _install_alone(self, check_mode: bool) -> Result:
        ref = self.step.options.job
        attempt, predicted = Attempt.awaiting(self.home, ref) if ref else None, Change()
        if not attempt:
            finding = Search(self.home, self.request, check_mode).run()
            if not finding:
                raise unresolved(self.request)
            predicted = publish(self.home, finding.in_store(self.home), check_mode or not finding.installed)
            predicted.warnings[:0] = finding.warnings
            if finding.installed:
                predicted.changed |= finding.recovered
                return {**predicted.as_result(), "status": "installed", "running": False}
            opened = open_attempt(self.home, finding, {}, check_mode)
            predicted.warnings += opened.warnings
            attempt = Attempt(self.home, str(opened.values["attempt"]))
        try:
            result = self._run(attempt, check_mode)
            if check_mode:
                return dataclasses.replace(predicted, values=result).as_result()
            if result["running"]:
                attempt.lease.renew({"ref": result["job"]})
            else:
                with attempt.lease.step("commit"):
                    tree = attempt.tree_to_commit()
                    committed = publish(self.home, tree, check_mode=False)
                    committed.warnings = [*result["warnings"], *committed.warnings, *attempt.close(tree)]
                result.update(committed.as_result(), status="installed")
        except (BeamError, OSError) as cause:
            error = explain(cause)
            if not check_mode:
                phase = error.details.get("phase", "")
                attempt.fail({"phase": phase, "error": str(error.code), "msg": error.message}, check_mode=False)
            raise
        return {**result, "warnings": [*predicted.warnings, *result.get("warnings", ())]}

    def _run(self, attempt: Attempt, check_mode: bool) -> Result:
        checked = not self.step.is_attaching()
        if checked:
            self.check()
        if check_mode:
            return {"changed": True, "version": self.request.version, "method": self.step.kind}

        def body() -> Result:
            if not checked:  # The job that we meant to join has ended meanwhile.
                self.check()
            return Staging(attempt, self.request, self.step).stage(self.fill).as_result()

        return self.step.run(body, attempt.lease)


@dataclass(frozen=True)
class BinaryOrigin:
    """Where otp_unpack is to get a binary."""

    url: str | None
    checksum: str | None
    client: Client
    macos_url: str | None = None
    image: str | None = None
    revision: str | None = None  # of a package, or a conda build. By default the newest.


class BinaryMethod(Method):
    """A method that compiles nothing."""

    def __init__(self, name: str, home: Home, request: Request, origin: BinaryOrigin, options: StepOptions) -> None:
        route = route_of([origin.url], origin.client)
        super().__init__(request, JobStep(home, "unpack", name, request.name, route, options, DOWNLOAD_GRACE))
        self.origin = origin

    @abc.abstractmethod
    def unpack(self, tree: Tree) -> Filled:
        """As fill(), in a supervised worker."""

    def refuse_unless_offered(self, newer_than: str | None) -> None:
        """As check(), without the shortcuts that an install takes because it will soon find out."""
        self.check()

    def require_file(self, remedy: str) -> None:
        if not self.origin.url or not self.origin.checksum:
            raise BeamError(Code.INVALID_INPUT, f"The method {self.step.kind} needs url and checksum.", remedy)
        sha256_of(self.origin.checksum)

    def checked_file(self, tree: Tree, checksum_from: str) -> Path:
        """The file that require_file() asked for, downloaded unless it is on the host."""
        url = str(self.origin.url)
        checksum = Checksum(sha256_of(str(self.origin.checksum)), checksum_from)
        path = local_path(url)
        if not path or not is_cached(path, checksum):
            path = Store(self.home).scratch_of(tree) / "artifact.tar.gz"
            download(self.origin.client, [url], path, checksum, self.report)
        return path

    def fill(self, tree: Tree) -> Filled:
        store = Store(self.home)

        def sealed() -> set[Tree]:
            return {one for one in store.trees() if one.request == tree.request and one.seal.exists()}

        def give_way() -> None:
            if sealed() - before:
                raise Overtaken

        before = sealed()
        self.report(phase="unpack", progress=self.step.kind)
        return self.step.supervised(lambda: self.unpack(tree), give_way)
