"""A stand-in for micromamba, which installs the real small runtime under the version that is asked for."""

from .otp import runtime

CLIENT = r"""#!/bin/sh
set -e
read -r build < "${0%/*}/build"
for word; do case $last in --prefix) prefix=$word;; esac; last=$word; done
version=${last#erlang==}
case $* in *--dry-run*) echo '{"actions": {"LINK": [{"name": "erlang", "build_string": "'"$build"'"}]}}'; exit;; esac
root=$prefix/lib/erlang
mkdir -p "$prefix/lib" "$prefix/conda-meta"
cp -RL @RUNTIME@ "$root"
for name in @MORE@; do mkdir -p "$root/lib/$name-1/ebin"; touch "$root/lib/$name-1/ebin/$name.app"; done
sed -i "s;/usr/lib/erlang;$root;" "$root"/bin/erl "$root"/erts-*/bin/erl
for file in "$root"/releases/*/OTP_VERSION; do echo "$version" > "$file"; done
echo '{"name": "erlang", "build": "'"$build"'"}' > "$prefix/conda-meta/erlang-$version-$build.json"
"""


def stand_in_conda(directory, build="h1234_0", more=""):
    """Put it in `directory`, offering this build. `more` names applications of which it gets empty copies."""
    directory.mkdir(exist_ok=True)
    (directory / "build").write_text(build + "\n")
    (directory / "micromamba").write_text(CLIENT.replace("@RUNTIME@", str(runtime())).replace("@MORE@", more))
    (directory / "micromamba").chmod(0o755)
    return directory
