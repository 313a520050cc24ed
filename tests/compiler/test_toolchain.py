import os

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.methods.source.compiler.schedule import auto_jobs
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.methods.source.compiler.toolchain import check

from ..support import need
from ..support.errors import refused
from ..support.machine import path_without, script
from .conftest import options

GB = 2**30


@pytest.fixture(autouse=True)
def toolchain():
    need("gcc", "g++", "make", "perl", "apt-get")


def test_a_complete_toolchain_passes_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("CFLAGS", "--nonsense")
    assert check("25.3", options()) == []


def test_all_that_is_missing_is_named_at_once_with_its_packages(directory, monkeypatch):
    monkeypatch.setenv("PATH", str(path_without(directory, "perl", "make", "gmake", "g++", "c++", "clang++")))
    error = refused("missing_tools", check, "28.3.1", options())
    assert sorted(error.details["missing"]) == ["C++ compiler", "GNU make", "perl"]
    assert "apt-get install -y --no-install-recommends make g++ perl" in error.message


def test_the_perl_of_a_minimal_system_is_not_enough(directory):
    (directory / "perl/File").mkdir(parents=True)
    (directory / "perl/File/Copy.pm").write_text("die 'not in perl-base';\n")
    error = refused("missing_tools", check, "28.3.1", options(env={"PERL5LIB": str(directory / "perl")}))
    assert error.details["packages"] == ["perl"]


def test_headers_are_probed_by_compiling(directory):
    for header in ("openssl/evp.h", "term.h"):
        script(directory / "include" / header, "#error not usable")
    broken = {"CPPFLAGS": f"-I{directory}/include"}
    error = refused("missing_tools", check, "28.3.1", options(env=broken))
    assert error.details["packages"] == ["libssl-dev", "libncurses-dev"]
    error = refused("missing_tools", check, "28.3.1", options(env=broken, flags=["--without-termcap"]))
    assert error.details["packages"] == ["libssl-dev"]


def test_a_mistake_in_the_users_flags_is_not_blamed_on_packages():
    error = refused("missing_tools", check, "28.3.1", options(env={"CFLAGS": "-fno-such-flag"}))
    assert "-fno-such-flag" in error.message and "apt-get" not in error.message


def test_an_old_otp_is_refused_with_openssl_3_and_accepted_with_1_1(directory):
    header = directory / "ssl/include/openssl/opensslv.h"
    custom = options(openssl=str(directory / "ssl"))
    assert "opensslv.h" in refused("missing_tools", check, "24.1", custom).message
    header.parent.mkdir(parents=True)
    header.with_name("evp.h").write_text("const void *EVP_sha256(void);\n")
    header.write_text("#define OPENSSL_VERSION_MAJOR 3\n")
    message = refused("unsupported_toolchain", check, "24.1.7", custom).message
    assert "24.2 or later" in message and "otp_build_openssl" in message
    assert check("24.2", custom) == []
    header.write_text("#define OPENSSL_VERSION_NUMBER 0x1010117fL\n")
    assert check("24.1.7", custom) == []


def test_a_c23_compiler_is_mentioned_only_for_an_old_otp(c23):
    (warning,) = check("25.3", options(env={"CC": c23}))
    assert "-std=gnu17" in warning
    assert check("27.3", options(env={"CC": c23})) == []


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({}, 64),
        ({"proc/meminfo": "MemTotal: 99999999 kB\nMemAvailable: 2000000 kB\n"}, 3),
        ({"proc/meminfo": "MemAvailable: 1000 kB\n"}, 1),
        ({"sys/fs/cgroup/a/b/cpu.max": "max 100000", "sys/fs/cgroup/a/b/memory.max": "max"}, 64),
        ({"sys/fs/cgroup/a/cpu.max": "250000 100000"}, 3),
        ({"sys/fs/cgroup/memory.max": 4 * GB, "sys/fs/cgroup/memory.stat": f"anon {GB}\nfile {3 * GB}\n"}, 5),
        ({"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 400, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100}, 4),
        ({"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100}, 64),
        ({"sys/fs/cgroup/memory/c/memory.limit_in_bytes": 2 * GB}, 3),
    ],
)
def test_jobs_are_bounded_by_memory_and_quotas(directory, monkeypatch, files, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    for name, text in {"proc/self/cgroup": "3:memory:/c\n2:cpu,cpuacct:/c\n0::/a/b\n", **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(str(text))
    assert auto_jobs(directory) == jobs
