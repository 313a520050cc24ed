"""The changes that a relink makes in a release. All of them are made as the release's owner.

Only one file of the owner's is ever replaced, by a rename, and a copy of it is kept. inspection/relinks.py shows the
layout.
"""

from __future__ import annotations

import contextlib
import os
import stat
import typing as t
from pathlib import Path

from ..._core.owners import open_to_many, owner_on_the_way
from ..._core.tree import OWN_DIRECTORY
from ..._host import durable, privilege
from ..._host.home import Home
from ..inspection import relinks
from ..inspection.relinks import Relink
from ..inspection.view import View, as_text
from .release import BuiltRelease

_T = t.TypeVar("_T")
_DRAFT = ".erlmcp-draft-"
_NEXT = f"{OWN_DIRECTORY}/next"
_ACL = "system.posix_acl_access"
_LABEL = "security.selinux"


def refuse_borrowed_privilege(release: BuiltRelease, home: Home) -> None:
    """Raise unless one user has the say over the release's files, and may rely on the home's runtimes."""
    places = [Path(release.root, "releases"), Path(release.root, "releases" if release.is_mix else "bin")]
    owner, other = map(owner_on_the_way, places)
    remedy = f"Give the whole release one owner, as with `chown -R USER {as_text(release.root)}`."
    if owner != other:
        raise release.refusal("bin and releases have different owners.", remedy)
    if home.owner and home.owner != owner:
        why = f"{home.owner.name} can change the runtimes in {home.root}, and so what the release would run."
        raise release.refusal(why, "Use a home of root's, such as /opt/erlmcp, or one of the release's owner.")
    if locked := next(
        (place for place in places if _is_read_only(place, as_root=os.geteuid() == 0 and not owner)), None
    ):
        why = f"{as_text(str(locked))} is read-only."
        raise release.refusal(why, "Let its owner write in that, or build the release again on the new OTP.")
    if os.geteuid() != 0 and not all(os.access(place, os.W_OK) for place in places):
        raise release.refusal("this user cannot write in it.", "Use become (-b), or run as its owner.")
    exposed = next(filter(None, map(open_to_many, places)), None) if os.geteuid() == 0 and not owner else None
    if exposed:
        why = f"other users can write in {as_text(str(exposed))}, and so redirect what root does there."
        raise release.refusal(why, f"Run `chmod go-w {as_text(str(exposed))}`. Or else: {remedy}")


def as_owner(release: BuiltRelease, home: Home, work: t.Callable[[BuiltRelease], _T]) -> _T:
    """Do `work`, whose result must be JSON, with no more privilege than the release's owner has."""
    refuse_borrowed_privilege(release, home)
    # The release is read again, so that nothing that only root could read is passed on.
    return privilege.run_as(owner_on_the_way(Path(release.root, "releases")), lambda: work(BuiltRelease(release.root)))


def add(release: BuiltRelease, relink: Relink, files: t.Mapping[str, bytes], relinked: bytes) -> None:
    """Make the relink's directory, whole or not at all. The release does not boot from it yet."""
    draft = _new_draft(release.root)
    own, switched = Path(release.directory), Path(release.root, relink.file)
    try:
        draft.mkdir(0o700)
        (draft / OWN_DIRECTORY).mkdir()
        for name, data in files.items():
            model = own / (name if name in release.boot_files else name.removesuffix(".script") + ".boot")
            _write_like(release, model, draft / name, data)
        if relink.file == relinks.START_ERL:  # Mix takes its settings from here too, and a later edit must count.
            for name in sorted({*View().names(release.directory)} - {*files, OWN_DIRECTORY}):
                (draft / name).symlink_to(f"../{release.version}/{name}")
        _write_like(release, switched, draft / relinks.ORIGINAL, release.original(relink.file))
        _write_like(release, switched, draft / relinks.RELINKED, relinked)
        (draft / relinks.RECORD).write_bytes(
            durable.encode_record({"tree": str(relink.tree.path), "file": relink.file})
        )
        (draft / relinks.RECORD).chmod(0o644)
        (draft / OWN_DIRECTORY).chmod(0o755)
        # It stays the writer's. If root gave it away, the new owner could redirect root's later work in it.
        _give_access_like(release, own, draft, keeps_owner=True)
        durable.publish_directory(draft, Path(relink.directory), "relink-files")
    finally:
        durable.remove(draft, "relink-draft")


def switch(release: BuiltRelease, relink: Relink) -> None:
    """Make the release boot from the relink's directory."""
    if release.relink_to(relink.tree) != relink:
        raise release.refusal("it is being deployed.", "Run again.")
    _rename_over(release, relink, relinks.RELINKED)


def undo(release: BuiltRelease) -> None:
    """Give the release its file back, as that was deployed."""
    if release.active:
        _rename_over(release, release.active, relinks.ORIGINAL)


def switch_back(release: BuiltRelease, relink: Relink) -> None:
    """Take back the relink's last rename. This needs no free space, which the failed runtime may have used up."""
    before = Path(relink.directory, relinks.BEFORE)
    if before.exists():
        durable.publish_file(before, Path(release.root, relink.file), "relink-back")


def leftovers(release: BuiltRelease, in_use: t.Container[str]) -> list[str]:
    """Return our directories, but for the active one, its way back, and those from which a running VM has booted."""
    active = release.active
    before = release.read(f"{active.directory}/{relinks.BEFORE}") if active else None
    unused = [one.directory for one in release.relinks if one != active and not one.is_named_in(before)]
    drafts = [
        f"{release.root}/releases/{name}"
        for name in View().names(f"{release.root}/releases")
        if name.startswith(_DRAFT)
    ]
    return [directory for directory in [*unused, *drafts] if directory not in in_use]


def tidy(release: BuiltRelease, in_use: t.Container[str]) -> None:
    for directory in leftovers(release, in_use):
        draft = _new_draft(release.root)
        os.rename(directory, draft)  # So that half of it is never taken for the whole.
        durable.remove(draft, "relink-old")


def _rename_over(release: BuiltRelease, relink: Relink, version: str) -> None:
    """Replace the release's file by one of the relink's two versions of it, and keep what was there.

    The new file is a copy and no hard link, since a deploy may write into it.
    """
    directory, switched = Path(relink.directory), Path(release.root, relink.file)
    for name, source in ((relinks.BEFORE, switched), (_NEXT, directory / version)):
        content = release.read(str(source))
        if not content:
            raise release.refusal(f"{as_text(str(source))} is missing or empty.", "Deploy it again.")
        with durable.new_file(directory / name, "relink-spare", 0o600) as stream:
            stream.write(content)
            _give_access_like(release, switched, durable.draft_of(directory / name))
    durable.publish_file(directory / _NEXT, switched, "relink")


def _is_read_only(directory: Path, as_root: bool) -> bool:
    """Tell whether its file system or its mode keeps its owner from writing in it. No mode binds root."""
    if not directory.is_dir():
        return False
    return bool(os.statvfs(directory).f_flag & os.ST_RDONLY) or not (as_root or directory.stat().st_mode & stat.S_IWUSR)


def _new_draft(root: str) -> Path:
    """Two runs may prepare one release at once, so each has a draft of its own."""
    return Path(root, "releases", _DRAFT + os.urandom(6).hex())


def _write_like(release: BuiltRelease, model: Path, path: Path, data: bytes) -> None:
    path.write_bytes(data)
    _give_access_like(release, model, path)


def _give_access_like(release: BuiltRelease, model: Path, path: Path, keeps_owner: bool = False) -> None:
    """Give a file of ours the owner, group, mode and ACL of the release's own, so the same users can read it."""
    facts = model.lstat()
    if stat.S_ISLNK(facts.st_mode):
        raise release.refusal(f"{as_text(str(model))} is a link.", "Deploy the release with its files in place.")
    mode = facts.st_mode & 0o777
    if keeps_owner:
        mode = mode & ~0o022 | (0o005 if facts.st_uid != os.geteuid() else 0) | 0o700
    with contextlib.suppress(PermissionError):
        os.chown(path, facts.st_uid if os.geteuid() == 0 and not keeps_owner else -1, facts.st_gid)
    if path.stat().st_gid != facts.st_gid and (mode >> 3) & ~mode & 0o5:
        why = f"its owner is not in the group of {as_text(str(model))}, which could then not read our version of that."
        raise release.refusal(why, "Add the owner to the group, or give the release to root.")
    _copy_attributes(model, path)
    path.chmod(mode)


def _copy_attributes(model: Path, path: Path) -> None:
    """Copy the ACL and the SELinux label. A new file inherits others from its directory."""
    own, inherited = _attributes(model), _attributes(path)
    if _ACL in own:
        os.setxattr(path, _ACL, os.getxattr(model, _ACL))
    elif _ACL in inherited:
        os.removexattr(path, _ACL)
    if _LABEL in own:
        with contextlib.suppress(OSError):  # The policy may keep the owner from setting a label.
            os.setxattr(path, _LABEL, os.getxattr(model, _LABEL))


def _attributes(path: Path) -> list[str]:
    try:
        return os.listxattr(path)
    except OSError:  # The file system has none.
        return []
