---
breaking_changes:
  - audit playbook, otp_advisories lookup - advisory data that is over 30 days old fails, where it was a warning. Use the
    live feeds, or set ``otp_audit_max_age`` to more days or to ``never``.
  - audit playbook - an OTP in use that no source covers, and an open advisory with no score, fail the host. Upgrade it,
    or add the advisory's id, or the major as in ``OTP-25``, to ``otp_audit_ignore``.
  - audit playbook - a VM that is only partly visible fails the host, such as another user's without root, or any on a
    system with no ``/proc``. Run with ``-b``; without ``/proc``, set ``otp_audit_fail_on=never``.
  - audit playbook, otp_advisories lookup - without ``requests`` on the controller, the live feeds are an error and no
    longer fall back to the shipped table. Run ``pip install requests``.
  - otp_advisories lookup - an empty list is an error if some advisory is not covered for the version. Add ``shipped``,
    or the missing record, to the sources.
  - audit, install, rollout and status playbooks - a ``target`` that matches no host, or has a part that matches no host
    or group, fails, and the reports of an earlier audit or status are removed. Correct ``target``, ``-i`` or ``--limit``.
  - status playbook - a host that cannot be read fails, after the table. Leave it out with ``--limit``.
  - otp_info - a VM's ``unit`` is null unless that unit's main process is the VM or its start script. For a VM under cron
    or a supervisor, select it by ``user`` or ``node``.
  - otp role - a version file that is not in UTF-8 is refused. Save it as UTF-8.
  - image method - an armv7 host no longer takes an image that is only for ``arm/v5``. Use an image for ``arm/v7``.
  - image method - a layer or a runtime of over 2 GB is refused on the controller. Use an image with less in it.
  - audit playbook - an advisory that no source can rule out for an OTP in use fails the host by its score, as an open
    one does. Add a source that covers it, or its id to ``otp_audit_ignore``.
security_fixes:
  - The shipped advisories now end on 2026-11-24, and say what they lack. The earlier table was made from an excerpt, and
    advised 28.5.0.4, which has 32 later advisories. Once the table is 30 days old, the role advises the newest patch
    and gives no number.
  - audit playbook, otp_info - a VM was credited with a fix that had been installed over its files after it started. It
    was missed if its emulator had another name, and so were applications from ``ERL_LIBS``, ``-pa`` and ``-pz``.
  - audit playbook - a range in a CVE record was dropped if its status was not in lower case, was unknown, or had a date
    for a version. It now counts, or is reported as not covered.
minor_changes:
  - Built-in checksums for OTP 27.3.4.20, 28.5.0.8, 28.5.0.9, 29.1.2 and 29.1.3.
  - audit playbook - lists an ``epmd`` that an upgrade left behind, with its version. ``otp_info`` returns ``epmd``.
  - audit playbook, status playbook - root also reads the installs in each user's ``~/.erlmcp``.
  - audit playbook - a release keeps the backports of a runtime that the method ``package`` installed with this version
    of the collection or a later one.
bugfixes:
  - audit playbook - each live feed fails alone, one unreadable record no longer fails the whole audit, and all requests
    share one session. Records in UTF-16 are read.
  - audit playbook - it uses ``otp_controller_ca_path``, and ``otp_ca_path`` only if the controller has that file.
  - audit playbook - it no longer advises another major while the running one gets fixes, prints a rollout that restarts
    ``cron.service`` or a user's whole session, or counts an advisory against a release that lacks the application which
    another source names.
  - audit playbook - SBOMs of runtimes that an audited host no longer has are removed.
  - otp_info - root without ``CAP_SYS_PTRACE``, as in a container, reads a VM as its user.
  - otp role - ``mise.lock`` decides when ``mise.toml`` has the start of its version, as ``27.3`` is of ``27.3.4.10``.
  - image method - identity tokens, as ``az acr login`` stores them, and Podman's ``~/.config/containers/auth.json`` are
    used. Of Podman's logins for several namespaces, the one for the image is chosen.
  - image method - a registry's limit on pulls is reported as such, and armv7 hosts get the image for v7.
  - image method - a layer with an impossible size gets a clear error.
  - image method - ``otp_install_dependencies`` installs the SCTP library, about which a recent OTP complains at each
    start. ``otp_dependencies`` has the option ``sctp`` for that.
  - provided package - the rpm also provides names such as ``erlang-erts(x86-64)``, which Fedora's packages require, and
    the deb ships ``epmd.service`` and ``epmd.socket``. The first run after the upgrade replaces the package.
