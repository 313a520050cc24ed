"""The class of each binary method. It is apart from the registry, of which the controller needs only the names."""

from __future__ import annotations

from .cache import CacheMethod
from .conda import CondaMethod
from .image import ImageMethod
from .method import BinaryMethod
from .package import PackageMethod
from .prebuilt import PrebuiltMethod

BINARY_METHODS: dict[str, type[BinaryMethod]] = {
    "cache": CacheMethod,
    "prebuilt": PrebuiltMethod,
    "package": PackageMethod,
    "conda": CondaMethod,
    "image": ImageMethod,
}
