"""What every module shares: the `home` option, and the one place where errors become results."""

from __future__ import annotations

import os
import typing as t

from ._host.errors import explain
from ._host.home import Home
from ._host.urls import secrets_in

if t.TYPE_CHECKING:
    from ansible.module_utils.basic import AnsibleModule

HOME = {"home": {"type": "path"}}


def hide_only_secrets(module: AnsibleModule, urls: list[str]) -> None:
    """A URL is no_log for the sake of the system log. Messages may show all of it but its secrets."""
    module.no_log_values.difference_update(urls)
    for url in urls:
        module.no_log_values.update(secrets_in(url))


def run(module: AnsibleModule, work: t.Callable[[Home], dict[str, t.Any]]) -> None:
    """Call `work` and exit with its result, which may hold a list of `warnings` and a `diff`."""
    params = module.params
    os.umask(0o022)
    try:
        result = work(Home.at(params["home"], params.get("cache_dir"), params.get("build_dir")))
    except Exception as error:
        result = {**explain(error).as_result(), "failed": True}
    for warning in result.pop("warnings", ()):
        module.warn(warning)
    if not module._diff:
        result.pop("diff", None)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**{"changed": False, **result})
