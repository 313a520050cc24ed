import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.methods.source.compiler.run import (
    CompileJob,
    compile_otp,
)
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.options import BUILD_OPTIONS, BuildOptions
from ansible_collections.erlmcp.beam.plugins.plugin_utils._play.config import validated

from ..support import need
from ..support.machine import script
from ..support.otp import stub_source


def options(**params):
    return BuildOptions.from_params(validated(BUILD_OPTIONS, {f"build_{name}": one for name, one in params.items()}))


class Build:
    """One call of compile_otp on a source archive, in a directory of its own."""

    def __init__(self, directory, source):
        self.version, self.reports = source.version, []
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        self.prefix, self.log = self.directory / "prefix", self.directory / "log"
        self.prefix.mkdir()
        with tarfile.open(source.path) as archive:
            archive.extractall(self.directory / "scratch", filter="tar")
        (self.top,) = (self.directory / "scratch").iterdir()

    def __call__(self, jobs=2, ccache_dir=None, **params):
        def report(**progress):
            self.reports.append(progress)

        with self.log.open("ab") as log:
            return compile_otp(
                CompileJob(self.top, self.prefix, self.version, options(**params), jobs), log, report, ccache_dir
            )


@pytest.fixture
def stub(directory):
    """stub(make="...") is a Build of a stub source. It installs nothing, unless `real_install` is set."""
    need("gcc", "make")

    def make(*args, real_install=False, files=None, **hooks):
        files = {**({} if real_install else {"install.sh": hooks.pop("install", "")}), **(files or {})}
        return Build(directory, stub_source(directory, *args, files=files, **hooks))

    return make


@pytest.fixture
def c23(directory):
    """A compiler whose default language has `bool` as a keyword, as gcc 15's has."""
    text = f'case "$*" in *-std=gnu17*) ;; *) set -- -Dbool=_Bool "$@" ;; esac\nexec {shutil.which("gcc")} "$@"'
    return str(script(directory / "new-gcc", text))
