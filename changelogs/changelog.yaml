---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release.
  1.1.0:
    changes:
      bugfixes:
        - A build whose verification times out is kept, and the next run verifies it.
        - A corrected URL is used at once, and a build aborts itself after its controller was killed.
        - A failed ``otp_unpack`` no longer aborts an ``otp_build`` of the same version.
        - Failed builds in one play no longer block a later play.
        - The collection works under Mitogen, and shows URLs in errors on ansible-core 2.22.
        - The example ``rolling-upgrade.yml`` no longer skips the restart when it is run again after a kill.
        - With no remembered verification, the contents of an install are checked, and not only the sizes.
        - crash_point callback - no longer replaces a method of Ansible's ``ActionBase``.
        - crash_test playbook - a host that the reset step starts is no longer killed before the clean-up reaches
          it, and a failed clean-up no longer hides an earlier error.
        - crash_test playbook - tags, vault and become options and extra variables now reach the playbook under
          test. Options such as ``--check`` and ``--limit``, with which a sweep passed without testing anything,
          are refused.
        - crash_test playbook - the fault ``kill`` no longer ends services that finished tasks started, which hid
          lost handlers. Use ``reboot`` for that.
        - otp_build - a patch to Erlang code or a header, and options for the Erlang compiler, now reach the modules
          that come compiled with the source. 1.0.0 recorded such builds as patched although they were not wholly
          so. To rebuild one, remove it with ``otp_state=absent``, and remove its entry from the build cache.
        - otp_build - work with ``async``, with Docker's SDK before 7, in images with closed directories above the
          home, and with ``--with-ssl-incl``.
        - otp_info - a FIFO or a huge file in place of another Erlang's ``OTP_VERSION`` no longer blocks it.
        - otp_prune - keep whatever a link leads to, however the link is spelled. Removal works on a full disk.
        - session_tool - starting a tool without ``wait``, and stopping one, no longer fail in a playbook.
        - status playbook - without ``-b``, it reported ``not_installed`` after an install made with ``become``.
          It now reads ``/opt/erlmcp`` when the user's own home has no install.
      major_changes:
        - The callback ``durable_handlers`` and the role ``resume_handlers`` make ordinary handlers survive a kill,
          a lost connection or a later task's failure.
        - The playbook ``erlmcp.beam.audit`` matches every running VM, install and release of a fleet against OTP's
          advisories, and writes JSON, an HTML page and CycloneDX SBOMs. The lookup ``otp_advisories`` gives the
          advisories of one version.
        - The role ``otp_rollout`` and the playbook ``erlmcp.beam.rollout`` move a running service to another OTP,
          one host at a time, with a rollback on failure. ``otp_rollout_preset`` supplies the steps for RabbitMQ.
        - With ``otp_provide_packages``, apt and dnf accept our runtime as the Erlang that other packages depend
          on.
        - crash_test playbook and ``first`` fixture - ``crash_test_image`` runs each trial in fresh containers,
          through the Docker API. A Molecule scenario's platforms work too, and ``crash_test_container`` adjusts
          the containers.
        - crash_test playbook and ``first`` fixture - the verify step is optional. Without one, each trial reruns
          the playbook and is compared with a clean run. ``crash_test_ignore`` names what to leave out.
        - otp role - the method ``image`` installs the runtime out of the OCI image in ``otp_image``, with no container
          engine.
        - otp role, otp_unpack - the method ``package`` works with dnf, and ``prebuilt`` on macOS. With the default
          ``otp_methods``, such a host no longer compiles a version that is on offer. RabbitMQ's RPM lacks ssh and
          Dialyzer; to compile as before, take ``package`` out of ``otp_methods``.
      minor_changes:
        - Resolving a range and reading an HTTPS cache no longer need ``requests`` on the controller.
        - The same request in an empty home now gives the same path in the store.
        - crash_test playbook - ``crash_test_points`` chooses among ``all``, ``changes`` and ``during``, which kills
          any module in mid-task.
        - crash_test playbook - reports group failures by cause, and give each point's role, file and line.
        - crash_test playbook - the fault ``reboot`` also ends the host's services.
        - notification - a delivery no longer costs more in a long queue.
        - otp role - ``otp_fetch``, ``otp_build`` and ``otp_verify`` are tasks of their own. Task names have changed.
        - otp role - ``otp_state=latest`` takes a newer package revision or conda build of the same version.
        - otp role - a host that is about to compile says why, and how to avoid it.
        - otp role - accept ``v28.5``, a fork's version such as ``28.1-1``, lists written as ``"cache, source"``,
          mise's ``prefix`` and ``mise.lock``, and Elixir builds for an older OTP.
        - otp role - add ``otp_dependencies_become``, ``otp_verify_flags``, ``otp_prebuilt_checksum``, ``otp_elixir_from_version_file``
          and ``otp_warn_advisories``.
        - otp role - link ``erl_call``, ``start_erl``, ``start_embedded``, ``mix`` and ``rebar3`` in ``otp_link_dir``.
        - otp role - warn about misspelt variables, about the default version replacing another, about serious advisories,
          and about a switch to a major that has no Elixir or rebar3.
        - otp role, otp_attempt - the state ``purged`` removes all that is ours on a host.
        - otp role, otp_switch - warn when the installed RabbitMQ or Elixir does not support the OTP that becomes
          active.
        - otp_build - compile the emulator with precompiled headers. With ccache, reuse Erlang modules across patch
          releases.
        - otp_fetch - add ``src``, a tarball on the controller.
        - otp_info - returns ``vms``, ``runtimes`` and ``unseen``, and each install's applications and package revision.
          It has the new options ``paths`` and ``find_home``.
        - otp_prune - add ``keep_versions``.
        - otp_verify - add the feature ``bundling``, and the option ``flags``.
        - session_backend, session_info - ``otp_version`` may be a range.
        - session_tool - a sleeping tool's monitor no longer reads every process of the host.
        - status playbook - shows the running versions, inactive installs, package revisions, and the home that
          it read.
      release_summary: Adds the audit, rollouts, provided packages, durable handlers, and runtimes from dnf, macOS
        builds and OCI images.
      security_fixes:
        - A host of an earlier play no longer donates its build to a later play.
        - A password with an unescaped ``/``, ``?`` or ``#`` in a URL is no longer shown or stored, and a token
          in ``otp_git_url`` is in no command line.
        - An unprivileged user can no longer stop a run by locking a file that all can read.
        - As root in a home that another user owns, or can replace, every module now works as that user, and first
          gives them what earlier runs as root left there. Handlers and tools of such a home run as its owner. If
          root scheduled a sweep of sessions there, run that task again, so that the timer runs as the owner too.
    fragments:
      - audit.yml
      - crash-test.yml
      - install.yml
      - rollout.yml
      - summary.yml
    objects:
      role:
        - description: Roll a new Erlang/OTP through a running service
          name: otp_rollout
          namespace: null
    plugins:
      callback:
        - description: Keep handlers' notifications across a kill, a lost connection or a failure
          name: durable_handlers
          namespace: null
      lookup:
        - description: List the advisories that affect a version of Erlang/OTP
          name: otp_advisories
          namespace: null
    release_date: '2026-12-29'
