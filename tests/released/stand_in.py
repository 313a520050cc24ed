"""A runtime that is small enough to commit, for the recorded homes."""

# A runtime that works wherever it is unpacked: a script that answers the probe.
ERL = r"""#!/bin/sh
ROOTDIR=/usr/lib/erlang
root=$(cd -P "${0%/*}/.." && pwd)/lib/erlang
for program; do :; done
mark=${program#*~n}; mark=${mark%% *}
echo "$mark root $root"; echo "$mark erts 1.0"; echo "$mark version $(cat "$root/OTP_VERSION")"
for app in kernel stdlib sasl compiler crypto asn1 public_key ssl; do echo "$mark application $app"; done
while [ "$program" != "${program#*Try(}" ]; do program=${program#*Try(}; echo "$mark ${program%%,*} passed"; done
echo "$mark finished yes"
"""
INSTALL = """read -r prefix < prefix
mkdir -p "$prefix/bin" "$prefix/lib/erlang"; cp OTP_VERSION "$prefix/lib/erlang"; cp erl "$prefix/bin"
ln -s erl "$prefix/bin/erlc"; ln -s erl "$prefix/bin/escript"; echo "$prefix" > "$prefix/lib/erlang/where"
"""
NO_COMPILER = {"CC": "true", "CXX": "true"}
HEADER_PATCH = "--- a/x.hrl\n+++ b/x.hrl\n@@ -1 +1 @@\n-plain\n+patched\n"
FILES = {"install.sh": INSTALL, "erl": ERL, "x.hrl": "plain\n"}
