"""Holds: a session's claim that a version must stay installed. Change them under the home's lock."""

from __future__ import annotations

from .home import Home


def held_versions(home: Home) -> set[str]:
    """The versions that something holds. Raises OSError when that cannot be told."""
    folder = home.root / "holds"
    if not folder.exists():
        return set()
    return {version.name for version in folder.iterdir() if any(version.iterdir())}
