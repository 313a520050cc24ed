---
release_summary: Adds lock files, bundles, adoption from the distribution's Erlang, and the playbook ``patch``. Nothing goes
  backwards unasked, and the audit passes only what it has seen. ``docs/upgrading.md`` has the step for each change.
major_changes:
  - The playbook ``patch`` chooses a fix for each host that fails the audit, obtains it, rolls it out, updates the lock file
    and audits again.
  - The playbook ``lock`` and ``otp_lock_file`` give every host of a platform the same bytes. Every runtime has a
    ``digest``, and compiles are reproducible.
  - The playbook ``bundle`` and ``otp_bundle`` carry runtimes, Elixir, rebar3, the advisories and the collection into a
    closed network.
  - otp_rollout role - ``otp_rollout_adopt`` takes a running service over from the Erlang of apt, dnf, kerl or asdf. The
    example ``leave.yml`` is the way out.
  - otp_rollout role - it also serves a new host whose service is not installed yet, so one role does for ``site.yml``.
breaking_changes:
  - otp role - ``image`` is a default method, so on Debian, Ubuntu and Alpine the controller asks Docker Hub for Hex's image
    before a compile. To compile as before, take it out of ``otp_methods``.
  - otp role - a download or a package is shared between hosts of a platform, as a compile is. To have each host fetch its
    own, take ``cache`` out of ``otp_methods``.
  - otp role - ``--check`` fails for a version that no method can give. Give it the network and the variables of a real run.
  - otp_rollout role - the preset ``rabbitmq`` rebalances queue leaders at the end. To avoid that, give your own commands
    in place of the preset.
minor_changes:
  - New variables ``otp_keep``, ``otp_image_repository``, ``otp_rollout_pause`` and ``otp_audit_metrics``.
  - audit playbook - its advice suits the host's RabbitMQ and Elixir, and says when a newer package would do. The HTML
    page opens with what to do, and groups hosts that are alike.
  - status playbook - it shows digests, and says when hosts of one platform and version differ.
  - otp_info - returns ``digest``, ``dependents`` and ``rollout``.
  - otp_fetch, otp_unpack - the state ``checked`` says whether a version can be obtained.
  - otp_dependencies - it installs ccache with a toolchain, if the distribution has it.
  - otp_rollout role - the preset ``rabbitmq`` names the classic queues that pause with a node. A rollout to an older
    version is reported as a rollback, and hosts that were left behind are named.
  - The manual is arranged by task, and has an upgrade guide.
