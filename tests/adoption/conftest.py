from ..rollout.conftest import builds, install  # noqa: F401  # pylint: disable=unused-import
