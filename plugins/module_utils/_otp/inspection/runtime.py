"""What an Erlang installation or release is, from its files alone, and finding them below some directories."""

from __future__ import annotations

import collections
import glob
import itertools
import os
import re
import typing as t
from dataclasses import dataclass, field, replace

from ..._core.tree import Tree
from ..._core.versions import is_version, numbers
from ..model.reports import Origin
from . import packaging, relinks
from .view import MOST_NAMES, View, as_text, read_regular

VERSIONED = re.compile(r"([a-z]\w{0,99})-(\d[\w.+-]{0,99})", re.ASCII)
PLAIN = re.compile(r"[a-z]\w{0,99}", re.ASCII)
_VSN = re.compile(r'\{\s*vsn\s*,\s*"([\w.+-]{1,100})"', re.ASCII)
_IN_RELEASE = re.compile(r"""\{\s*'?(\w{1,100})'?\s*,\s*"([\w.+-]{1,100})["]""", re.ASCII)
_HEADING = re.compile(r'\{\s*release\s*,\s*\{\s*"([\w.-]{1,100})"\s*,\s*"([\w.+-]{1,100})"', re.ASCII)
_BANNER = re.compile(rb"Erlang/OTP (\d\d)[^\0]{0,60}\[erts-(\d[\d.]{0,30})\]")
LARGEST_EMULATOR = 128 * 2**20
_LARGEST_TERM = 256 * 2**10
_MOST_RELEASES = 100
_DEEPEST = 8
_MOST_ENTRIES = 1_000_000
_MOST_ROOTS = 500
_SKIPPED = {".git", "node_modules", "lost+found"}
_NOT_FILES = {"/proc", "/sys", "/dev"}
# OTP's applications of which a code path can supply another copy.
_NAMES = (
    "asn1 common_test compiler crypto debugger dialyzer diameter edoc eldap erl_docgen erl_interface et eunit ftp "
    "inets jinterface megaco mnesia observer odbc os_mon parsetools public_key reltool runtime_tools sasl snmp ssh ssl "
    "syntax_tools tftp tools wx xmerl"
)
REPLACEABLE = frozenset(_NAMES.split())
PART_OF_OTP = REPLACEABLE | {"erts", "kernel", "stdlib", "hipe", "otp_mibs"}


@dataclass(frozen=True)
class Runtime:
    """None means unknown."""

    root: str | None = None
    version: str | None = None
    applications: t.Mapping[str, str] | None = None
    origin: Origin = Origin.OTHER
    revision: str | None = None
    backports: list[str] | None = None
    changelog_cut: bool = False
    relinked: bool = False  # It is what a release loads from one of our trees.

    def as_result(self) -> dict[str, object]:
        return {**vars(self), "root": self.root and as_text(self.root), "origin": self.origin.value}


class Emulator(t.NamedTuple):
    """The versions that are compiled into a beam.smp."""

    otp: str | None = None
    erts: str | None = None

    @classmethod
    def parse(cls, program: bytes | None) -> Emulator:
        banner = _BANNER.search(program or b"")
        if not program or not banner:
            return cls()
        found = re.finditer(banner[1] + rb"(?:\.\d{1,6}){1,7}(?:-rc\d{1,3})?(?=\0)", program)
        versions = {match[0].decode() for match in found if program[match.start() - 1] == 0}
        return cls(versions.pop() if len(versions) == 1 else None, banner[2].decode())

    @classmethod
    def of_process(cls, pid: int) -> Emulator | None:
        """None if its program cannot be read. This works even after the file has been deleted."""
        program = read_regular(f"/proc/{pid}/exe", LARGEST_EMULATOR, follow=True)
        return None if program is None else cls.parse(program)


def is_root(names: t.Collection[str]) -> bool:
    """Tell whether a directory with these entries may be the root of an installation or a release."""
    return "lib" in names and "releases" in names


def is_rabbitmq(directory: str, names: t.Collection[str]) -> bool:
    """Tell whether a directory on this host, with these entries, is a RabbitMQ server."""
    return "plugins" in names and os.path.lexists(f"{directory}/sbin/rabbitmq-server")


def read(view: View, root: str, boot: str | None = None, erts: str | None = None) -> Runtime:
    """`boot` is the directory below releases/ that a VM started from, and `erts` the version that it runs."""
    if not boot and (relink := relinks.active(view, root)):
        on_tree = read(view, f"{relink.tree.path}/lib/erlang", relink.directory)
        return replace(on_tree, root=root, origin=Origin.RELEASE)
    chosen = named_by_release(view, boot or deployed_release(view, root))
    applications = libraries(view, f"{root}/lib", chosen)
    bundled = [found[2] for name in view.names(root) if (found := VERSIONED.fullmatch(name)) and found[1] == "erts"]
    if erts or bundled:
        applications["erts"] = erts or _pick(bundled, chosen.get("erts"))
    version = labelled_version(view, root)
    is_relinked = bool(version) and relinks.is_relink(boot)
    if is_relinked and chosen:  # Such a release loads only the applications that it names.
        applications = {name: one for name, one in applications.items() if name in chosen}
    origin = Origin.OTHER if version else Origin.RELEASE
    if not version and applications.get("erts") in bundled:
        program = view.read(f"{root}/erts-{applications['erts']}/bin/beam.smp", LARGEST_EMULATOR)
        version = Emulator.parse(program).otp
    if tree := packaging.tree_of(root):
        revision = packaging.of_tree(View(view.top), tree)
    elif root == packaging.DISTRIBUTION_ROOT:  # dpkg's database is newer than most VMs, whatever they run.
        revision = packaging.of_distribution(View(view.top))
        origin = Origin.PACKAGE if revision.name else origin
    else:
        revision = packaging.of_copy(View(view.top), f"{root}/erts-{applications.get('erts')}")
    if "kernel" not in applications:  # A list that lacks it is not the whole list, and would hide advisories.
        return Runtime(root, version, None, origin if version else Origin.OTHER, *revision, is_relinked)
    return Runtime(root, version, applications, origin, *revision, is_relinked)


def borrowed(view: View, root: str, boot: str | None = None) -> dict[str, str]:
    """The applications that a release names and does not bundle. Its boot script needs exactly these versions."""
    directory = boot or permanent_release(view, root)
    if relinks.is_relink(directory) or any(name.startswith("erts-") for name in view.names(root)):
        return {}
    named = named_by_release(view, directory)
    bundled = set(view.names(f"{root}/lib"))
    # A .rel file begins with the release's own name, and with the version of ERTS, which nothing checks.
    return {name: version for name, version in named.items() if name != "erts" and f"{name}-{version}" not in bundled}


def labelled_version(view: View, root: str) -> str | None:
    """From OTP_VERSION, which releases lack. A mixed system's ends in two asterisks."""
    majors = [name for name in view.names(f"{root}/releases") if re.fullmatch(r"[0-9]{2}", name)]
    for major in reversed(majors):
        text = view.text(f"{root}/releases/{major}/OTP_VERSION", 256).strip()
        if is_version(text.removesuffix("**")):
            return text
    return None


def libraries(view: View, directory: str, chosen: t.Mapping[str, str]) -> dict[str, str]:
    """The applications in a lib directory. Of several versions, the `chosen` one counts, or else the highest."""
    found: dict[str, list[str]] = {}
    for entry in view.names(directory):
        if versioned := VERSIONED.fullmatch(entry):
            # A distribution's source and header packages make directories with no code. erl_interface is all C.
            if view.is_dir(f"{directory}/{entry}" + ("" if versioned[1] == "erl_interface" else "/ebin")):
                found.setdefault(versioned[1], []).append(versioned[2])
        elif PLAIN.fullmatch(entry) and (version := vsn(view, f"{directory}/{entry}/ebin", entry)):
            found.setdefault(entry, []).append(version)
    return {name: _pick(versions, chosen.get(name)) for name, versions in found.items()}


def vsn(view: View, ebin: str, application: str) -> str | None:
    """Return the version in an application's .app file, if it is a number such as OTP's applications have."""
    version = declared_version(view, f"{ebin}/{application}.app")
    return version if version and version[0].isdigit() else None


def declared_version(view: View, path: str) -> str | None:
    """Return the version in an .app file. It may be any word, such as v1.8.0, or `git` if the build left that."""
    found = _VSN.search(view.text(path, _LARGEST_TERM))
    return found[1] if found else None


def _pick(versions: list[str], chosen: str | None) -> str:
    if chosen and chosen in versions:
        return chosen
    return max(versions, key=lambda version: (numbers(version), version))


def applications_of(tree: Tree) -> dict[str, str]:
    """Return the version of each application in one of our trees, and of its ERTS. Empty if it is not installed."""
    root = f"{tree.path}/lib/erlang"
    erts = [name.removeprefix("erts-") for name in View().names(root) if name.startswith("erts-")]
    return {**libraries(View(), f"{root}/lib", {}), **({"erts": _pick(erts, None)} if erts else {})}


def is_release(view: View, root: str) -> bool:
    """Tell whether a directory is the root of a built release, and not of an installation."""
    return bool(named_by_release(view, permanent_release(view, root)))


def permanent_release(view: View, root: str) -> str | None:
    """Return the directory below releases/ from which a release would boot now."""
    relink = relinks.active(view, root)
    return relink.directory if relink else deployed_release(view, root)


def deployed_release(view: View, root: str) -> str | None:
    """Return the directory below releases/ from which a release would boot, if it were not relinked."""
    words = view.text(f"{root}/{relinks.START_ERL}", 256).split()
    if len(words) != 2:
        return None
    return f"{root}/releases/{words[1].rpartition('+otp')[0] if relinks.is_relink(words[1]) else words[1]}"


def heading(texts: t.Sequence[str]) -> tuple[str | None, str | None]:
    """Return a release's name and version, from the fullest of its .rel files."""
    found = _HEADING.search(max(texts, key=len, default=""))
    return (found[1], found[2]) if found else (None, None)


def named_by_release(view: View, directory: str | None) -> dict[str, str]:
    """The versions in a release's .rel files. After an upgrade, lib also holds those of other releases."""
    if not directory or view.read(f"{directory}/OTP_VERSION", 256):
        return {}  # A plain installation loads the highest version of each application.
    return dict(pair for text in release_files(view, directory) for pair in _IN_RELEASE.findall(text))


def release_files(view: View, directory: str | None) -> list[str]:
    """Return the text of each .rel file in a directory below releases/, without its comments."""
    files = [name for name in view.names(directory) if name.endswith(".rel")] if directory else []
    return [re.sub("%.*", "", view.text(f"{directory}/{name}", _LARGEST_TERM)) for name in files[:_MOST_RELEASES]]


@dataclass
class Searched:
    roots: list[str] = field(default_factory=list)
    brokers: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)


def search_below(paths: t.Iterable[str]) -> Searched:
    """Each path may be a symlink or a pattern. Symlinks below it are not followed."""
    searched = Searched()
    for path in paths:
        tops = [path] if os.path.lexists(path) else sorted(glob.glob(path))
        if not tops and not _is_hidden(path):
            searched.missing.append(path)
            continue
        for top in tops or [path]:
            _walk(os.path.realpath(top), searched)
    return searched


def _is_hidden(path: str) -> bool:
    """Whether a path that does not seem to exist may be behind a directory that we cannot enter."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _walk(top: str, searched: Searched) -> None:
    pending = collections.deque([(top, 0)])  # Breadth first, so that one huge directory cannot hide its neighbours.
    budget = _MOST_ENTRIES
    refused = []
    while pending and budget > 0 and len(searched.roots) + len(searched.brokers) < _MOST_ROOTS:
        directory, depth = pending.popleft()
        try:
            with os.scandir(directory) as listing:
                entries = list(itertools.islice(listing, MOST_NAMES * 10))
        except PermissionError:
            refused.append(directory)
            continue
        except OSError:
            continue
        budget -= len(entries)
        inner = {entry.name: entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
        if is_root(inner):
            searched.roots.append(directory)
            inner.pop("lib")  # A deployment's releases/ may hold whole releases, but lib/ holds only applications.
        elif is_rabbitmq(directory, inner):
            searched.brokers.append(directory)
            inner.pop("plugins")
        if depth < _DEEPEST:
            pending += [
                (inner[name], depth + 1) for name in sorted(inner.keys() - _SKIPPED) if inner[name] not in _NOT_FILES
            ]
    if pending:
        searched.unseen.append(f"{as_text(top)} is too large to search. Name directories further down.")
    if refused:
        more = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
        searched.unseen.append(f"{as_text(refused[0])}{more} cannot be searched. Run with -b.")
