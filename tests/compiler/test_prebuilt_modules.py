"""The modules that come compiled with a release's source."""

import pytest

from ..support import need
from ..support.otp import stub_source

PATCH = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+new\n"


RELEASE_ARCHIVE = {
    "prebuilt.files": "./a.beam\n./generated.erl\n",
    "otp_build": '#!/bin/sh\n[ "$1" = remove_prebuilt_files ] && xargs rm < prebuilt.files\n',
    **dict.fromkeys(("a.beam", "generated.erl", "a.c", "lib/kernel/include/a.hrl"), "old\n"),
    "bootstrap/lib/kernel/include/a.hrl": "old\n",
}


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"patch_texts": [PATCH.format("lib/kernel/include/a.hrl")]}, "new"),
        ({"patch_texts": [PATCH.format("generated.erl")]}, "new old"),
        ({"build_env": {"ERL_COMPILER_OPTIONS": "[debug_info]"}}, "old"),
        ({"patch_texts": [PATCH.format("a.c")]}, "old old old"),
    ],
)
def test_prebuilt_modules_go_when_erlang_code_or_its_options_change(modules, directory, output, options, seen):
    """tests/compiler/test_real.py shows the effect on real OTP."""
    need("patch")
    look = f"cat a.beam generated.erl bootstrap/lib/kernel/include/a.hrl > {output}/seen || true"
    modules("otp_build", version="25.2.3", src=stub_source(directory, make=look, files=RELEASE_ARCHIVE).path, **options)
    assert (output / "seen").read_text().split() == seen.split()
