"""Fedora's and EPEL's Erlang packages, or Team RabbitMQ's single one."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import typing as t
from dataclasses import dataclass

from ..._host.crash import crash_point
from ..inspection.packaging import Revision
from ..model import backports
from ..provided.rpm import RIVALS, Rpm
from ..provided.spec import PackageSpec

_FROM_ERLANG = re.compile(r"^(\S+) (?:esl-)?erlang-[0-9]\S*\.src\.rpm$", re.MULTILINE)
_VERSION_LOCKS = (
    "etc/dnf/plugins/versionlock.list",
    "etc/dnf/versionlock.toml",
    "etc/yum/pluginconf.d/versionlock.list",
)
_LIBRARY = re.compile(r"^lib\S*\.so[0-9.]*(?:\(\)\(64bit\))?$", re.MULTILINE)


@dataclass(frozen=True)
class Rpms:
    manager: Rpm

    def packages(self) -> list[str]:
        listing = self.manager.run("--query", "--all", "--queryformat=%{NAME} %{SOURCERPM}\n", "*erlang*").text
        return sorted({name for name in _FROM_ERLANG.findall(listing) if not name.startswith("emacs-")})

    def files(self) -> set[str]:
        return set(self._query("--list").splitlines())

    def needs(self) -> list[str]:
        return sorted(set(_LIBRARY.findall(self._query("--requires"))) - set(self._query("--provides").splitlines()))

    def units_stopped_by_removal(self) -> list[str]:
        return []

    def revision(self) -> Revision:
        main = [name for name in self.packages() if name in RIVALS][-1:]
        name = self.manager.run("--query", "--queryformat=%{EPOCHNUM}:%{VERSION}-%{RELEASE}", *main).text
        return Revision(name, backports.named_in_bytes(self.manager.run("--query", "--changelog", *main).stdout))

    def objections(self) -> list[str]:
        names = "|".join(map(re.escape, self.packages()))
        # As erlang-0:26.2.5-1.el9.*, as 0:erlang-26.2.5-1.el9.*, or as name = "erlang".
        entry = re.compile(rf'^\s*(?:\d+:|name\s*=\s*")?(?:{names}|erlang-?\*)(?:-\d|"|\s*$)', re.MULTILINE)
        return [
            f"{path} locks the version of Erlang. Run `dnf versionlock delete 'erlang*'`."
            for path in (self.manager.root / name for name in _VERSION_LOCKS)
            if path.is_file() and entry.search(path.read_text(errors="replace"))
        ]

    def exclusively(self, seconds: float) -> t.ContextManager[Rpms]:
        """rpm itself waits for another transaction."""
        return contextlib.nullcontext(self)

    def replace_with(self, spec: PackageSpec) -> None:
        if spec.replaces:
            self.manager.install(spec)
            crash_point("exchange:removed")
        # While it obsoletes them, dnf would not install them again.
        self.manager.install(dataclasses.replace(spec, replaces=()))

    def _query(self, option: str) -> str:
        return self.manager.run("--query", option, *self.packages()).text
