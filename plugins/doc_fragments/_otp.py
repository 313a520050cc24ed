# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: options that several otp_* modules share."""

from __future__ import annotations

import json

from ..module_utils._otp.methods.registry import METHODS, SOURCE
from ..module_utils._otp.model.options import TABLE

_METHOD = {
    "description": "Where the build comes from. Only V(cache) can honour build options.",
    "type": "str",
    "required": True,
    "choices": {name: summary for name, summary in METHODS.items() if name != SOURCE},
}


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  cache_dir:
    description: Where downloads are kept. The default is E(ERLMCP_OTP_CACHE_DIR), or else C(cache) in the home.
    type: path
  build_dir:
    description: Where builds run. The default is E(ERLMCP_OTP_BUILD_DIR), or else C(build) in the home.
    type: path
"""

    REQUEST = r"""
options:
  version:
    description:
      - The OTP version, in quotes, such as V("28.3.1"). V("28.3") is the release 28.3.
      - A YAML float is refused, because it may have lost a zero.
    type: raw
  revision:
    description: The revision of the package, or the conda build, that the runtime must come from. By default any will
      do, and a new install gets the newest.
    type: str
    version_added: 2.0.0
  digest:
    description:
      - The runtime's C(sha256:<hex>), as results and lock files give it. An install with other files does not count.
      - A new install with other files is discarded, with the error C(digest_mismatch).
    type: str
    version_added: 2.0.0
  source_checksum:
    description: C(sha256:<hex>) of the source tarball. An install that was compiled from another does not count.
    type: str
  patch_texts:
    description: Patches to apply with C(patch -p1), in order. Each is the patch's text, not a path.
    type: list
    elements: str
    default: []
  git_ref:
    description: The branch, tag or commit that the source was exported from. It is part of the install's identity.
    type: str
  git_commit:
    description: The commit of O(git_ref). Without it any install of that ref counts, but none can be made.
    type: str
  require:
    description: Features that the runtime must show when they are tried.
    type: list
    elements: str
    choices: [jit, tls, priority_messages, tagged_monitors, heap_limits, hibernate, nominal_types, bundling]
    default: []
  verify_timeout:
    description: Seconds for the VM to answer. Running out is inconclusive, and never causes a repair.
    type: float
    default: 30
  verify_flags:
    description: Emulator flags that the VM needs on this host, such as C(+JMsingle true). The install remembers them.
    type: list
    elements: str
    default: []
    version_added: 1.1.0
"""

    STEP = r"""
options:
  attempt:
    description: The id from M(erlmcp.beam.otp_attempt), if this is a step of an attempt that you commit yourself.
    type: str
  wait:
    description:
      - Return after this many seconds even if the work goes on, with C(running) and C(job) in the result.
      - By default the task waits to the end.
    type: float
  job:
    description: The C(job) of an earlier result, to learn how that work went rather than to try it again.
    type: str
  abandon_after:
    description: The work aborts itself when no task has asked about it for this many seconds.
    type: float
    default: 600
"""

    CLIENT = r"""
options:
  ca_path:
    description: A PEM file on the host with the CAs to trust for HTTPS, in place of the system's.
    type: path
  retries:
    description: How often to try again after a network failure, a stall, or HTTP 408, 429 or 5xx.
    type: int
    default: 3
  retry_delay:
    description: Seconds before the first retry. It doubles each time; a longer C(Retry-After), up to 120, wins.
    type: float
    default: 1
  stall_timeout:
    description: Seconds without a byte after which a transfer counts as failed.
    type: float
    default: 30
notes:
  - The variables E(https_proxy) and E(no_proxy) of the task's environment are honoured.
"""

    SHELLS = r"""
options:
  link_dir:
    description: A directory, such as V(/usr/local/bin), that gets links to the active C(erl), C(erlc) and the rest,
      and to C(mix) and C(rebar3) once they are installed.
    type: path
  profile_dir:
    description: A directory, such as V(/etc/profile.d), that gets the link C(erlmcp.sh) to C(env.sh).
    type: path
"""

    CACHE = r"""
options:
  cache:
    description:
      - A directory on the controller, C(https://...) (read only), C(s3://bucket/prefix) or C(gs://bucket/prefix).
      - The default is C(erlmcp-beam/builds) in the controller's E(XDG_CACHE_HOME), or in C(~/.cache).
    type: str
  trusted_keys:
    description: SSH public keys, or files of them, whose artifacts to accept. A remote cache needs one.
    type: list
    elements: str
  signing_key:
    description: The SSH private key file on the controller that signs. A directory makes its own.
    type: str
  endpoint_url:
    description: The address of an S3 server other than Amazon's.
    type: str
  cache_ca_path:
    description: A PEM file on the controller with the CAs to trust for the cache.
    type: str
"""

    # These two are made from the tables that the code itself uses.
    BUILD: str = json.dumps(
        {"options": {name: {**option.spec, "description": option.description} for name, option in TABLE.items()}}
    )
    METHOD: str = json.dumps({"options": {"method": _METHOD}})
