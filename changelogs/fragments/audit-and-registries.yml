---
breaking_changes:
  - audit and status playbooks - a host whose turn in a rollout is unfinished now fails both, whatever
    ``otp_audit_fail_on`` is, because its service may be drained or down. If the host is still working on its turn, wait.
    Otherwise run the same rollout, ``site.yml`` or ``patch`` again. In the audit's JSON such a host can have the new
    ``status`` ``unfinished``.
  - audit and patch playbooks, otp_advisories lookup - they now fail when a feed cannot be reached and the copy or the
    shipped table that stands in for it is over 3 days old. This used to be a warning for 30 days. Let the controller
    reach the feed; on a closed network use a bundle or name your own ``otp_audit_sources``; or set ``otp_audit_max_age``,
    which is then the only limit.
minor_changes:
  - audit and status playbooks - the JSON has ``unfinished_turn`` for each host. The audit also has the gauge
    ``erlmcp_audit_rollout_unfinished``, for which ``docs/examples/alerts.rules`` has a rule.
  - audit playbook - an exception in ``otp_audit_ignore`` may name a GHSA id, and may have typographic dashes. An id that
    no source knows gets a warning.
  - audit playbook - it says when a package's changelog has lost older entries, as Ubuntu's do, so that a backport may
    count as open. ``otp_info`` returns this as ``changelog_cut``.
  - audit playbook - its advice says when the fix is known to change behaviour, with the address of the release notes.
  - otp role - for Hex's images, the controller asks ``bob.hex.pm`` for the tag, and Docker Hub's slow search only if that
    fails. With a mirror in ``otp_image_repository``, neither is asked.
bugfixes:
  - audit playbook - a new owner, mode or hard link on a runtime's files no longer makes a running VM count as if its
    applications had been replaced.
  - audit playbook - OTP has the type ``application`` in the SBOM. Syft, and so Grype, dropped it as a ``platform``.
  - otp role - the method ``image`` finds tags in a mirror on zot or Distribution 3, and on every page of a long list.
  - otp role - the method ``image`` tries the next tag when the newest lacks the host's architecture.
  - otp role - RabbitMQ 4.3.6 is accepted with OTP 28, and 4.3.7 and 4.4 with OTP 28 and 29.
  - examples - ``release.yml`` builds with the Elixir in ``otp_elixir_version``, and ``ci-job.yml`` with the rebar3 in
    ``otp_rebar3_version``. ``bake-image.yml``, ``service.yml`` and ``notify-a-node.yml`` follow ``otp_home``, and
    ``own-install.yml`` follows ``otp_ca_path``.
