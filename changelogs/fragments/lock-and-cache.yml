---
security_fixes:
  - >-
    A token in the path of a mirror's address was written in clear to lock files, bundles, installs, artifacts, cache
    manifests, results, events and messages. It no longer is. Files that an earlier release wrote, and the history of a
    lock file, still have it, so replace such a token.
breaking_changes:
  - >-
    lock playbook - ``--check`` fails while the lock file records the address of a mirror. Run ``erlmcp.beam.lock`` once
    without ``--check``, and commit the file. Only its ``origin`` lines change.
  - >-
    bundle playbook - a lock file no longer has the address of a mirror for Elixir or rebar3. Set ``otp_elixir_url`` and
    ``otp_rebar3_url`` for ``bundle`` as you do for ``lock``.
  - >-
    Lock files - an empty file, YAML anchors, tags and brackets, a repeated key, and a value that ``lock`` could not have
    written are refused with ``bad_lock_file``. Restore the file from version control or delete it, and run
    ``erlmcp.beam.lock``.
  - >-
    otp_fetch, otp_info and the ``download`` events - ``url`` no longer has the path of a mirror. In ``otp_info`` it is
    ``mirror:`` and a hash. Read the address from your own variable.
  - >-
    status playbook - ``platform`` has no point release, so ``rocky 9.3`` is now ``rocky 9``. For the exact release, read
    ``platform.release`` from ``otp_info``. New lock entries and cached builds are named in the same way, and 2.0.0 does
    not find them, so upgrade all controllers that share a lock file together.
bugfixes:
  - >-
    A point release, such as Rocky 9.4 after 9.3 or Alpine 3.23.7 after 3.23.6, and a new kernel or snapshot of a rolling
    distribution, no longer void a host's lock entry, its bundle and its cached builds. A lock entry also serves a host
    whose OpenSSL or glibc has had a minor update. Existing lock files, bundles and caches keep working.
  - >-
    Lock files - nested YAML anchors no longer exhaust the controller's memory, and an error names its line.
  - >-
    otp role, bundle and patch playbooks - a damaged artifact or manifest in the build cache is set aside with a warning.
    The runtime comes from another host or from its origin, and replaces the damaged copy.
  - >-
    A full or read-only disk on the controller is reported with the lock file, bundle, cache or report that you named, or
    as Ansible's temporary directory, and with the code ``no_space`` or ``permission_denied``. ``lock`` finds out before
    any host works on a new entry.
