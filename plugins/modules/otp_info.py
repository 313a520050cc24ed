#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: otp_info
short_description: Report a host's installs of Erlang/OTP, and its running VMs
version_added: 1.0.0
description:
  - Reads the status, the installs, the progress of running work, the running VMs, and other Erlangs on the host. It
    writes nothing, and executes none of the runtimes that it finds.
  - It never returns a cookie or a command line. What it cannot see is null. Only root sees all of other users' VMs.
  - Warns if another C(erl) comes before the managed one on the task's PATH.
extends_documentation_fragment:
  - erlmcp.beam._common
  - erlmcp.beam._otp
options:
  version:
    description: The version or range that RV(status) is about. The default is the active one, or else the newest known.
    type: raw
  hashes:
    description: Find RV(drift) by the contents of the files, and not only by their sizes.
    type: bool
    default: false
  paths:
    description:
      - Directories to search for releases and other installations, which RV(runtimes) then lists. Patterns work.
      - The search goes 8 levels down, and follows no symlink below a path.
    type: list
    elements: path
    default: []
    version_added: 1.1.0
  offers:
    description:
      - Add C(newer_revision) to RV(installs) and RV(runtimes). For the active install and the distribution's own
        Erlang, it is a newer revision of the same version in the host's apt lists, or null. This runs C(apt-cache).
    type: bool
    default: false
    version_added: 1.1.0
  find_home:
    description:
      - If O(home) is not given and the user's own home has no install, read C(/opt/erlmcp), where an install with
        C(become) goes.
      - Root also reads C(~/.erlmcp) of every user. Those installs are listed in RV(runtimes).
    type: bool
    default: false
    version_added: 1.1.0
  service:
    description:
      - The systemd unit whose state RV(rollout) gives. If it has no VM, the release that it would start is listed in
        RV(dependents) all the same.
      - The default is the service that rollouts manage.
    type: str
    version_added: 3.0.0
"""

EXAMPLES = r"""
- name: Read the state
  erlmcp.beam.otp_info:
  register: otp

- name: Show the VMs that need a restart
  ansible.builtin.debug:
    msg: "{{ otp.vms | default([], true) | selectattr('restart_needed') | map(attribute='pid') }}"
"""

RETURN = r"""
home:
  description: The home that was read.
  returned: always
  type: str
version:
  description: The version that the next seven values are about.
  returned: always
  type: str
status:
  description: C(not_installed), C(installing), C(installed) or C(failed).
  returned: always
  type: str
failure:
  description: The C(phase), C(error) and C(msg) of its last attempt, if that failed.
  returned: always
  type: dict
path:
  description: Its published path.
  returned: always
  type: str
method:
  description: How it was made.
  returned: always
  type: str
digest:
  description: The C(sha256:<hex>) of its files, which is the same in any home.
  returned: always
  type: str
  version_added: 2.0.0
last_verified:
  description: When its VM last passed verification, in UTC.
  returned: always
  type: str
drift:
  description: Its files that differ from the manifest, 100 at most.
  returned: always
  type: list
  elements: str
current:
  description: The active version.
  returned: always
  type: str
previous:
  description: The version to roll back to.
  returned: always
  type: str
installs:
  description: Every published tree, with C(version), C(path), C(tree), C(method), C(digest), C(active), C(options),
    C(patch_texts), C(source), C(source_chosen), C(url), C(checksum), C(size), C(installed_at), C(last_verified) and
    C(drift). It also has C(root), C(applications), C(origin), C(revision) and C(backports), as in RV(vms).
  returned: always
  type: list
  elements: dict
failures:
  description: RV(failure) for each version that has one.
  returned: always
  type: dict
jobs:
  description: Running downloads and builds, with C(job), C(version), C(phase) and C(progress). A download also has
    C(bytes) and C(total).
  returned: always
  type: list
  elements: dict
downloads:
  description: The cached tarballs, with C(path) and C(size).
  returned: always
  type: list
  elements: dict
platform:
  description: What a shared build must match; C(distro), C(release), C(arch), C(libc) and C(openssl).
  returned: always
  type: dict
others:
  description: Unmanaged Erlangs, with C(erl), C(version) and C(first_on_path).
  returned: always
  type: list
  elements: dict
vms:
  description: Every running BEAM, managed or not, those in containers included. Null if the system has no C(/proc), and
    C(ps) shows a VM.
  returned: always
  type: list
  elements: dict
  version_added: 1.1.0
  contains:
    pid:
      description: Its process id on the host.
      type: int
    user:
      description: The user that it runs as.
      type: str
    unit:
      description: The systemd service whose main process is this VM or its start script. Null for a VM under cron, a
        process supervisor or a user's own systemd.
      type: str
    node:
      description: The value of C(-name) or C(-sname). Null for a VM that names itself later, as RabbitMQ does.
      type: str
    version:
      description: Its OTP release.
      type: str
    root:
      description: Its C(code:root_dir()), as the VM sees it.
      type: str
    ours:
      description: Whether it runs a tree of RV(home).
      type: bool
    tree:
      description: That tree.
      type: str
    session:
      description: The id of the session whose tool started it.
      type: str
      version_added: 3.0.0
    oneshot:
      description: True if it ends by itself, and so is no service. Such a VM runs in a oneshot unit, a timer's unit or
        a transient one, other than O(service); or cron or a login session is waiting for it.
      type: bool
      version_added: 3.0.0
    restart_needed:
      description: True if it runs a managed tree that is no longer active, unless it belongs to a session that holds
        that version. Also true if its program or a library that it maps has been replaced or deleted, or another OTP
        has been installed over its files.
      type: bool
    applications:
      description: The version of each application that it can load, C(erts) included, and those of OTP that
        C(ERL_LIBS), C(-pa) or C(-pz) add. Files that are newer than the VM do not count.
      type: dict
    origin:
      description: C(ours), C(package) for the distribution's, C(release), or C(other).
      type: str
    container:
      description: Whether it runs in a container or a chroot.
      type: bool
    revision:
      description: The version of its Debian package, or its conda build.
      type: str
    backports:
      description: The CVE ids that its package's changelog names.
      type: list
      elements: str
    changelog_cut:
      description: Whether that changelog lacks older entries, which may name more backports.
      type: bool
      version_added: 3.0.0
    relinked:
      description: Whether it is a release that has been relinked to a managed tree. Then C(applications) has only those
        that the release boots.
      type: bool
      version_added: 3.0.0
epmd:
  description: Every running C(epmd), with the keys of RV(vms). Its only application is C(erts). Null on a system with
    no C(/proc).
  returned: always
  type: list
  elements: dict
  version_added: 2.0.0
runtimes:
  description: The runtimes of RV(others) and those found below O(paths), with C(active), and with C(root), C(version),
    C(applications), C(origin), C(revision) and C(backports) as in RV(vms).
  returned: always
  type: list
  elements: dict
  version_added: 1.1.0
releases:
  description: The applications that are not OTP's, by the release or directory that has them. These are what RV(vms)
    can load, the releases found below O(paths), and a RabbitMQ in its usual place.
  returned: always
  type: list
  elements: dict
  version_added: 3.0.0
  contains:
    kind:
      description: C(release) for one that Mix or relx has built, C(rabbitmq), C(project) for one that Mix runs, or
        C(libraries) for any other directory, such as one in C(ERL_LIBS).
      type: str
    name:
      description: Its name. Null for C(libraries).
      type: str
    version:
      description: Its version, if it has one.
      type: str
    root:
      description: Its directory, as its VMs see it.
      type: str
    container:
      description: Whether it runs in a container or a chroot.
      type: bool
    pids:
      description: The VMs that run it. Empty if it is only on disk.
      type: list
      elements: int
    complete:
      description: False if its files have been replaced or removed under its VMs, so that its packages are unknown.
      type: bool
    packages:
      description: Each application's C(name) and C(version), the C(namespaces) with which its modules' names begin, and
        the Debian package that owns it, as C(deb). The version is null if the files are newer than the VM, and
        C(unknown) if they do not give one.
      type: list
      elements: dict
    backports:
      description: For each of those Debian packages, the CVE ids that its changelog names.
      type: dict
dependents:
  description: What another version of OTP would have to suit. C(rabbitmq) and C(system_elixir) are versions, and
    C(elixir) has the managed one for each OTP major. C(releases) are those with no ERTS of their own, each with its
    C(root) and the exact C(applications) that it takes from a runtime. C(ours) says whether that is a managed one,
    C(running) whether a VM runs the release, and C(in_unit) whether a unit starts it.
  returned: always
  type: dict
  version_added: 2.0.0
relinks:
  description: If a release has ever been relinked from this home, the releases that the service would start now. Each
    has its C(root); the C(version) of OTP to which it is relinked, which is null once a deploy has undone that; and
    C(can_boot), which is false if the OTP that it needs is not there.
  returned: always
  type: list
  elements: dict
  version_added: 3.0.0
rollout:
  description:
    - C(managed) says whether rollouts manage a service here, and C(unit) is its unit, if it has one.
    - C(service_state) is about O(service), whose full name is C(service_unit). It is V(up); V(stopped) for an inactive
      unit; V(down) for a service that should run and has no VM; and null if there is no such service.
    - If the host's turn in a rollout is unfinished, C(interrupted) is the tree that it was moving to, and C(phase) is
      V(draining), V(switching) or V(rolling_back).
    - C(under_way) is true while the host is still working on that turn, and null if this user cannot tell.
  returned: always
  type: dict
  version_added: 2.0.0
rolled_back:
  description: The runtimes that were rolled back on this host and have not been active since, each with its C(version),
    and its C(revision) if the method C(package) installed it. The playbook C(patch) does not choose them.
  returned: always
  type: list
  elements: dict
  version_added: 3.0.0
from_lock:
  description: Whether a lock file or a bundle made the active runtime active.
  returned: always
  type: bool
  version_added: 3.0.0
unseen:
  description: Why RV(vms) or RV(runtimes) may be incomplete, one sentence for each cause.
  returned: always
  type: list
  elements: str
  version_added: 1.1.0
"""


from ..module_utils import _quick_imports  # noqa: F401  # pylint: disable=unused-import

# isort: split
# It comes first, so that Ansible's own files also load with fewer garbage collections.
from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.arguments import DIRECTORY_OPTIONS
from ..module_utils._module import HOME, run_as_caller
from ..module_utils._otp.inspection.info import answer


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **HOME,
            **DIRECTORY_OPTIONS,
            "version": {"type": "raw"},
            "hashes": {"type": "bool", "default": False},
            "paths": {"type": "list", "elements": "path", "default": []},
            "offers": {"type": "bool", "default": False},
            "find_home": {"type": "bool", "default": False},
            "service": {"type": "str"},
        },
        supports_check_mode=True,
    )
    run_as_caller(module, lambda home: answer(home, module.params))


if __name__ == "__main__":
    main()
