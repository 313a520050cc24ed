"""A verified copy, in our store, of the Erlang that a service runs before it is adopted."""

from __future__ import annotations

import shutil
from dataclasses import dataclass

from ..._core.errors import BeamError, Code, explain
from ..._core.tree import COPY, Tree
from ..._core.versions import Wanted
from ..._host.durable import write_record
from ..._host.home import Home
from ..attempt.attempt import DOWNLOAD_GRACE, Attempt
from ..attempt.steps import JobStep, StepOptions
from ..inspection.packaging import Revision
from ..methods import relocation
from ..methods.method import Method
from ..methods.staging import Filled
from ..model.request import Request
from ..store.store import Store
from ..verify.verify import verify_tree

_TIMEOUT = 600  # seconds


@dataclass(frozen=True)
class WayBack:
    home: Home
    root: str
    version: str
    revision: Revision

    @property
    def request(self) -> Request:
        return Request(Wanted(self.version), {}, variant=f"{self.root} {self.revision.name}")

    def tree(self) -> Tree:
        """The newest copy, or else the tree that keep() would make."""
        store, name = Store(self.home), self.request.name
        return next((tree for tree in store.published() if tree.request == name), None) or store.next_tree(name)

    def keep(self) -> bool:
        """Make the copy, unless there is a sound one. True if it was made. Call this as the home's owner."""
        store, request = Store(self.home), self.request
        found = store.find(lambda tree, _seal: tree.request == request.name, lambda tree: verify_tree(self.home, tree))
        if found.tree:
            return False
        attempt = Attempt.new(self.home, request.name)
        attempt.open({})
        try:
            _Copy(self, attempt).install(check_mode=False)
            tree = attempt.tree_to_commit()
            with self.home.lock():  # With no link, since `otp-<version>` may be the new runtime's.
                write_record(tree.mark, {}, "mark")
        except (BeamError, OSError) as caught:
            error = explain(caught)
            attempt.fail({"phase": "unpack", "error": str(error.code), "msg": error.message}, check_mode=False)
            cause = f"A copy of {self.root} is the way back, and it could not be made. {error.cause}"
            lacks_parts = error.code is Code.MISSING_LIBS
            remedy = "That Erlang must have crypto and ssl: install their packages." if lacks_parts else error.remedy
            raise BeamError(error.code, cause, remedy) from None
        attempt.close(tree)
        return True


class _Copy(Method):
    def __init__(self, way_back: WayBack, attempt: Attempt) -> None:
        options = StepOptions(attempt.id, None, None, _TIMEOUT, _TIMEOUT)
        request = way_back.request
        super().__init__(request, JobStep(way_back.home, "unpack", COPY, request.name, "", options, DOWNLOAD_GRACE))
        self.way_back = way_back

    def check(self) -> None:
        """A running VM or an installed package has shown that the files are there."""

    def fill(self, tree: Tree) -> Filled:
        root, revision = self.way_back.root, self.way_back.revision
        unpacked = tree.path / "unpacked"
        copy = unpacked / root.lstrip("/")
        shutil.copytree(root, copy, symlinks=True)
        relocation.move_in(unpacked, copy, tree)
        shutil.rmtree(unpacked)
        return {"url": f"file://{root}", "revision": revision.name, "backports": revision.backports}
