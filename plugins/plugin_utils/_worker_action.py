"""The action plugin of otp_fetch, otp_build, otp_unpack and otp_verify.

It polls the module's job, so that progress shows in the play and a dropped connection costs nothing.
"""

from __future__ import annotations

import typing as t

from ..module_utils._host.arguments import url_list
from ..module_utils._host.change import Result
from ._artifacts import file_url
from ._remote import Action, Remote, Variables
from ._role.inputs import mirrors


class WorkerAction(Action):
    module: t.ClassVar[str]
    _supports_async = True

    def run(self, tmp: object = None, task_vars: Variables | None = None) -> Result:
        if not self._task.async_val:
            return super().run(tmp, task_vars)
        # Ansible's own wrapper then does the waiting.
        return self._execute_module(module_name=f"erlmcp.beam.{self.module}", task_vars=task_vars, wrap_async=True)

    def act(self, remote: Remote, args: Variables) -> Result:
        # Before ansible-core 2.19, a template gives an empty text for null.
        args = {name: value for name, value in args.items() if value != ""}
        remote.reached = bool(args.get("attempt"))  # Opening the attempt has reached it.
        if self.module == "otp_fetch" and remote.variable("__otp_only_mirrors"):
            # The role cannot pass these addresses in a result, since they may hold tokens.
            args["url"] = list(mirrors(url_list(args.get("url") or [])))
        if self.module == "otp_fetch" and (src := args.pop("src", None)):
            tarball = remote.find_file("src", src)
            args["url"] = [file_url(str(tarball) if remote.check_mode else remote.push(tarball))]
        if self.module == "otp_verify" or args.get("wait") is not None:
            return remote.call(self.module, **args)
        return remote.finish(self.module, args)
