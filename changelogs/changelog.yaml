---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release.
  1.1.0:
    changes:
      bugfixes:
        - A build whose verification times out is kept, and the next run verifies
          it.
        - A corrected URL is used at once, and a build aborts itself after its controller
          was killed.
        - A failed ``otp_unpack`` no longer aborts an ``otp_build`` of the same version.
        - Failed builds in one play no longer block a later play.
        - The collection works under Mitogen, and shows URLs in errors on ansible-core
          2.22.
        - The example ``rolling-upgrade.yml`` no longer skips the restart when it
          is run again after a kill.
        - With no remembered verification, the contents of an install are checked,
          and not only the sizes.
        - crash_point callback - no longer replaces a method of Ansible's ``ActionBase``.
        - crash_test playbook - a host that the reset step starts is no longer killed
          before the clean-up reaches it, and a failed clean-up no longer hides an
          earlier error.
        - crash_test playbook - tags, vault and become options and extra variables
          now reach the playbook under test. Options such as ``--check`` and ``--limit``,
          with which a sweep passed without testing anything, are refused.
        - crash_test playbook - the fault ``kill`` no longer ends services that finished
          tasks started, which hid lost handlers. Use ``reboot`` for that.
        - otp_build - a patch to Erlang code or a header, and options for the Erlang
          compiler, now reach the modules that come compiled with the source. 1.0.0
          recorded such builds as patched although they were not wholly so. To rebuild
          one, remove it with ``otp_state=absent``, and remove its entry from the
          build cache.
        - otp_build - work with ``async``, with Docker's SDK before 7, in images with
          closed directories above the home, and with ``--with-ssl-incl``.
        - otp_info - a FIFO or a huge file in place of another Erlang's ``OTP_VERSION``
          no longer blocks it.
        - otp_prune - keep whatever a link leads to, however the link is spelled.
          Removal works on a full disk.
        - session_tool - starting a tool without ``wait``, and stopping one, no longer
          fail in a playbook.
        - status playbook - without ``-b``, it reported ``not_installed`` after an
          install made with ``become``. It now reads ``/opt/erlmcp`` when the user's
          own home has no install.
      major_changes:
        - The callback ``durable_handlers`` and the role ``resume_handlers`` make
          ordinary handlers survive a kill, a lost connection or a later task's failure.
        - The playbook ``erlmcp.beam.audit`` matches every running VM, install and
          release of a fleet against OTP's advisories, and writes JSON, an HTML page
          and CycloneDX SBOMs. The lookup ``otp_advisories`` gives the advisories
          of one version.
        - The role ``otp_rollout`` and the playbook ``erlmcp.beam.rollout`` move a
          running service to another OTP, one host at a time, with a rollback on failure.
          ``otp_rollout_preset`` supplies the steps for RabbitMQ.
        - With ``otp_provide_packages``, apt and dnf accept our runtime as the Erlang
          that other packages depend on.
        - crash_test playbook and ``first`` fixture - ``crash_test_image`` runs each
          trial in fresh containers, through the Docker API. A Molecule scenario's
          platforms work too, and ``crash_test_container`` adjusts the containers.
        - crash_test playbook and ``first`` fixture - the verify step is optional.
          Without one, each trial reruns the playbook and is compared with a clean
          run. ``crash_test_ignore`` names what to leave out.
        - otp role - the method ``image`` installs the runtime out of the OCI image
          in ``otp_image``, with no container engine.
        - otp role, otp_unpack - the method ``package`` works with dnf, and ``prebuilt``
          on macOS. With the default ``otp_methods``, such a host no longer compiles
          a version that is on offer. RabbitMQ's RPM lacks ssh and Dialyzer; to compile
          as before, take ``package`` out of ``otp_methods``.
      minor_changes:
        - Resolving a range and reading an HTTPS cache no longer need ``requests``
          on the controller.
        - The same request in an empty home now gives the same path in the store.
        - crash_test playbook - ``crash_test_points`` chooses among ``all``, ``changes``
          and ``during``, which kills any module in mid-task.
        - crash_test playbook - reports group failures by cause, and give each point's
          role, file and line.
        - crash_test playbook - the fault ``reboot`` also ends the host's services.
        - notification - a delivery no longer costs more in a long queue.
        - otp role - ``otp_fetch``, ``otp_build`` and ``otp_verify`` are tasks of
          their own. Task names have changed.
        - otp role - ``otp_state=latest`` takes a newer package revision or conda
          build of the same version.
        - otp role - a host that is about to compile says why, and how to avoid it.
        - otp role - accept ``v28.5``, a fork's version such as ``28.1-1``, lists
          written as ``"cache, source"``, mise's ``prefix`` and ``mise.lock``, and
          Elixir builds for an older OTP.
        - otp role - add ``otp_dependencies_become``, ``otp_verify_flags``, ``otp_prebuilt_checksum``,
          ``otp_elixir_from_version_file`` and ``otp_warn_advisories``.
        - otp role - link ``erl_call``, ``start_erl``, ``start_embedded``, ``mix``
          and ``rebar3`` in ``otp_link_dir``.
        - otp role - warn about misspelt variables, about the default version replacing
          another, about serious advisories, and about a switch to a major that has
          no Elixir or rebar3.
        - otp role, otp_attempt - the state ``purged`` removes all that is ours on
          a host.
        - otp role, otp_switch - warn when the installed RabbitMQ or Elixir does not
          support the OTP that becomes active.
        - otp_build - compile the emulator with precompiled headers. With ccache,
          reuse Erlang modules across patch releases.
        - otp_fetch - add ``src``, a tarball on the controller.
        - otp_info - returns ``vms``, ``runtimes`` and ``unseen``, and each install's
          applications and package revision. It has the new options ``paths`` and
          ``find_home``.
        - otp_prune - add ``keep_versions``.
        - otp_verify - add the feature ``bundling``, and the option ``flags``.
        - session_backend, session_info - ``otp_version`` may be a range.
        - session_tool - a sleeping tool's monitor no longer reads every process of
          the host.
        - status playbook - shows the running versions, inactive installs, package
          revisions, and the home that it read.
      release_summary: Adds the audit, rollouts, provided packages, durable handlers,
        and runtimes from dnf, macOS builds and OCI images.
      security_fixes:
        - A host of an earlier play no longer donates its build to a later play.
        - A password with an unescaped ``/``, ``?`` or ``#`` in a URL is no longer
          shown or stored, and a token in ``otp_git_url`` is in no command line.
        - An unprivileged user can no longer stop a run by locking a file that all
          can read.
        - As root in a home that another user owns, or can replace, every module now
          works as that user, and first gives them what earlier runs as root left
          there. Handlers and tools of such a home run as its owner. If root scheduled
          a sweep of sessions there, run that task again, so that the timer runs as
          the owner too.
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
        - description: Keep handlers' notifications across a kill, a lost connection
            or a failure
          name: durable_handlers
          namespace: null
      lookup:
        - description: List the advisories that affect a version of Erlang/OTP
          name: otp_advisories
          namespace: null
    release_date: '2026-12-29'
  2.0.0:
    changes:
      breaking_changes:
        - All modules - root refuses a home below a directory that a group or everyone
          can write. Run ``chmod go-w`` on it.
        - audit playbook - a VM that is only partly visible fails the host, such as
          another user's without root, or any on a system with no ``/proc``. Run with
          ``-b``; without ``/proc``, set ``otp_audit_fail_on=never``.
        - audit playbook - an OTP in use that no source covers, and an open advisory
          with no score, fail the host. Upgrade it, or add the advisory's id, or the
          major as in ``OTP-25``, to ``otp_audit_ignore``.
        - audit playbook - an advisory that no source can rule out for an OTP in use
          fails the host by its score, as an open one does. Add a source that covers
          it, or its id to ``otp_audit_ignore``.
        - audit playbook, otp_advisories lookup - advisory data that is over 30 days
          old fails, where it was a warning. Use the live feeds, or set ``otp_audit_max_age``
          to more days or to ``never``.
        - audit playbook, otp_advisories lookup - without ``requests`` on the controller,
          the live feeds are an error and no longer fall back to the shipped table.
          Run ``pip install requests``.
        - audit, install, rollout and status playbooks - a ``target`` that matches
          no host, or has a part that matches no host or group, fails, and the reports
          of an earlier audit or status are removed. Correct ``target``, ``-i`` or
          ``--limit``.
        - crash_test playbook and ``first`` fixture - a playbook with no image, inventory
          or verify step is refused, since it ran on the controller. Name an image,
          or set ``crash_test_local=true``.
        - crash_test playbook and ``first`` fixture - a task fails if it would reach
          a machine that is not a host of the test, by any connection plugin. Leave
          it out with ``--skip-tags``, or name that host in ``crash_test_inventory``.
        - crash_test playbook and ``first`` fixture - with containers or remote hosts,
          a task that would change the controller fails. Leave it out with ``--skip-tags``,
          or set ``crash_test_local=true``.
        - image method - a layer or a runtime of over 2 GB is refused on the controller.
          Use an image with less in it.
        - image method - an armv7 host no longer takes an image that is only for ``arm/v5``.
          Use an image for ``arm/v7``.
        - otp and otp_rollout roles - a build with patches or build options is not
          replaced by a run that does not set them. Set them in the inventory, or
          to an empty value to drop them.
        - otp and otp_rollout roles, otp_attempt - a switch to an older version is
          refused. Raise the pin, or set ``otp_allow_downgrade=true``.
        - otp role - ``--check`` fails for a version that no method can give. Give
          it the network and the variables of a real run.
        - otp role - ``conda`` is no longer a default method. Add it to ``otp_methods``.
        - otp role - ``image`` is a default method, so on Debian, Ubuntu and Alpine
          the controller asks Docker Hub for Hex's image before a compile. To compile
          as before, take it out of ``otp_methods``.
        - otp role - ``otp_state=latest`` fails if dnf or conda cannot be asked. Offline,
          use ``otp_state=present``.
        - otp role - ``otp_version`` and ``otp_version_file`` are refused if they
          disagree. Unset one of them.
        - otp role - a binary that lacks an application of the active runtime is skipped.
          To take it, set ``otp_allow_downgrade=true``.
        - otp role - a download or a package is shared between hosts of a platform,
          as a compile is. To have each host fetch its own, take ``cache`` out of
          ``otp_methods``.
        - otp role - a version file that is not in UTF-8 is refused. Save it as UTF-8.
        - otp role - the default build cache serves only plays with the same inventory
          and ``hosts`` pattern, and no longer offers what 1.1.0 put in it. To share
          as before, set ``otp_artifact_cache=~/.cache/erlmcp-beam/builds``.
        - otp role - the default version no longer replaces another one, and is not
          installed when a variable looks like a misspelt ``otp_version``. Set ``otp_version``.
        - otp role - the last failed task only points to the cause, which is shown
          once. In a ``rescue``, read ``otp_result.msg`` in place of ``ansible_failed_result.msg``.
        - otp role - the variables for build options, patches and the git ref are
          undefined until you set them. Where your own tasks read one, add ``| default(...)``.
        - otp role, otp_attempt - a version that an unfinished rollout needs is not
          removed. Finish the rollout.
        - otp role, otp_attempt - an installed VM that does not answer in time fails
          the task, where it was a warning. Raise ``otp_verify_timeout``.
        - otp role, otp_attempt - they do not switch under a running service that
          a rollout has moved. Run the rollout with the new version first.
        - otp role, otp_attempt, otp_switch - an OTP that the installed RabbitMQ,
          Elixir or a package does not support is refused, where it was a warning.
          Choose one that fits, or set ``otp_allow_incompatible=true``.
        - otp role, otp_attempt, otp_switch - they do not switch while a rollout is
          under way or interrupted. Finish the rollout.
        - otp role, otp_build - under a root login, configure and make run as an unprivileged
          user, who must be able to reach the home. Otherwise set ``otp_build_user=root``.
        - otp role, otp_switch - root refuses to link another user's home into a directory
          on root's PATH. Use a home of root's.
        - otp_advisories lookup - an empty list is an error if some advisory is not
          covered for the version. Add ``shipped``, or the missing record, to the
          sources.
        - otp_info - a VM's ``unit`` is null unless that unit's main process is the
          VM or its start script. For a VM under cron or a supervisor, select it by
          ``user`` or ``node``.
        - otp_rollout role - a failed command's output is no longer in the result.
          Read the log that the message names.
        - otp_rollout role - a host or peer that cannot be read stops the rollout.
          Raise ``otp_rollout_max_unreachable``.
        - otp_rollout role - a host with a notification handler that runs a program
          on ``otp.activated`` is refused. Remove the handler, or give it ``rollout.completed``.
        - otp_rollout role - an OTP that RabbitMQ 3.9, 3.10 or 4.3 does not support
          is refused, and so is one outside the majors of the nearest known series
          for any other RabbitMQ. Choose one that fits, or set ``otp_allow_incompatible=true``.
        - otp_rollout role - it has no default version. Set ``otp_version``.
        - otp_rollout role - the preset ``rabbitmq`` rebalances queue leaders at the
          end. To avoid that, give your own commands in place of the preset.
        - otp_rollout role - the restart must leave a VM that runs the new tree, and
          with no health command every VM and port must come back. Start the service
          from ``<home>/current``, and set ``otp_rollout_health`` if its ports vary.
        - otp_rollout role - with the preset ``rabbitmq``, an alarm on any node keeps
          the next one up. Clear the alarm.
        - otp_verify, otp_unpack - a tree or an artifact that 1.0.0 built with a patch
          to Erlang code is refused. Run the role, which builds it again.
        - resume_handlers role - it fails if a file of the journal cannot be read,
          after it has resumed the others. Run that host's handlers by hand, and delete
          the file.
        - resume_handlers role - it fails without the callback, where it used to warn.
          Add ``erlmcp.beam.durable_handlers`` to ``callbacks_enabled``, or remove
          the role.
        - session_tool - starting a running tool with another command, directory,
          limit or Erlang setting in its environment fails, where it used to return
          the old command's result. Stop it first with ``state=stopped``, or use another
          name.
        - status playbook - a host that cannot be read fails, after the table. Leave
          it out with ``--limit``.
      bugfixes:
        - The example ``release.yml`` unpacks beside the running release, checks it
          and goes back. ``rabbitmq-cluster.yml`` keeps its list of nodes under ``--limit``.
        - audit playbook - SBOMs of runtimes that an audited host no longer has are
          removed.
        - audit playbook - each live feed fails alone, one unreadable record no longer
          fails the whole audit, and all requests share one session. Records in UTF-16
          are read.
        - audit playbook - it no longer advises another major while the running one
          gets fixes, prints a rollout that restarts ``cron.service`` or a user's
          whole session, or counts an advisory against a release that lacks the application
          which another source names.
        - audit playbook - it uses ``otp_controller_ca_path``, and ``otp_ca_path``
          only if the controller has that file.
        - durable_handlers callback - a handler is resumed if its name holds a role's
          parameter, its own ``vars`` or an included role's default.
        - durable_handlers callback - a listener that fails under ``ignore_errors``
          no longer makes the other listeners of its topic run in every later run.
        - durable_handlers callback - a pending handler runs at the flush that would
          have run it, so that a role which then waits for its service no longer fails
          in every rerun.
        - durable_handlers callback - a resumed handler that its ``when`` skips is
          reported as still owed, with the command that clears it. It used to be dropped.
        - durable_handlers callback - a run leaves alone the entries of a run that
          is still going.
        - durable_handlers callback - an entry is resumed only by its own play, also
          if plays have no name, have a variable in their name, or come from one file
          that is imported twice.
        - durable_handlers callback - two inventories that use one host name no longer
          resume each other's entries.
        - image method - ``otp_install_dependencies`` installs the SCTP library, about
          which a recent OTP complains at each start. ``otp_dependencies`` has the
          option ``sctp`` for that.
        - image method - a layer with an impossible size gets a clear error.
        - image method - a registry's limit on pulls is reported as such, and armv7
          hosts get the image for v7.
        - image method - identity tokens, as ``az acr login`` stores them, and Podman's
          ``~/.config/containers/auth.json`` are used. Of Podman's logins for several
          namespaces, the one for the image is chosen.
        - otp role - ``latest`` no longer goes back when an index lags.
        - otp role - ``mise.lock`` decides when ``mise.toml`` has the start of its
          version, as ``27.3`` is of ``27.3.4.10``.
        - otp_info - root without ``CAP_SYS_PTRACE``, as in a container, reads a VM
          as its user.
        - otp_info, status playbook - a failure is cleared by a later success.
        - otp_prune - it keeps the trees that a rollout needs.
        - otp_rollout role - a host that a killed run has drained is resumed before
          it is checked, and a failed drain is not blamed on the new OTP.
        - otp_rollout role - a restart gets as long as its unit allows, and a timeout
          ends all that a command has started.
        - otp_rollout role - a rollback no longer fails because a file of the earlier
          runtime has been edited.
        - otp_rollout role - it rolls back on a full disk, confirms finished hosts
          again before each next one, and reads its table afresh.
        - otp_rollout role - the restart no longer fails for a unit that has stopped
          and is not enabled.
        - otp_rollout role - under ``serial``, ``include_role`` makes one rollout,
          and not one for each batch.
        - provided package - the rpm also provides names such as ``erlang-erts(x86-64)``,
          which Fedora's packages require, and the deb ships ``epmd.service`` and
          ``epmd.socket``. The first run after the upgrade replaces the package.
        - session_tool - an ``epmd`` that one job's VM started is no longer ended
          under the nodes of another job.
      major_changes:
        - The playbook ``bundle`` and ``otp_bundle`` carry runtimes, Elixir, rebar3,
          the advisories and the collection into a closed network.
        - The playbook ``lock`` and ``otp_lock_file`` give every host of a platform
          the same bytes. Every runtime has a ``digest``, and compiles are reproducible.
        - The playbook ``patch`` chooses a fix for each host that fails the audit,
          obtains it, rolls it out, updates the lock file and audits again.
        - otp_rollout role - ``otp_rollout_adopt`` takes a running service over from
          the Erlang of apt, dnf, kerl or asdf. The example ``leave.yml`` is the way
          out.
        - otp_rollout role - it also serves a new host whose service is not installed
          yet, so one role does for ``site.yml``.
      minor_changes:
        - Built-in checksums for OTP 27.3.4.20, 28.5.0.8, 28.5.0.9, 29.1.2 and 29.1.3.
        - New events ``download.progress`` and ``build.phase``.
        - New variables ``otp_allow_downgrade``, ``otp_allow_incompatible`` and ``otp_rollout_max_unreachable``.
        - New variables ``otp_keep``, ``otp_image_repository``, ``otp_rollout_pause``
          and ``otp_audit_metrics``.
        - Only a crash test imports the crash tester's code.
        - The collection works on ansible-core 2.16 and later, its callbacks and the
          crash tester included. An older release gets one sentence with the ``pip``
          command that upgrades it.
        - The guide to notifications restarts a service with a rollout, and no longer
          from a handler on ``otp.activated``. It has an example of a handler that
          delivers to a running Erlang node.
        - The manual is arranged by task, and has an upgrade guide.
        - audit playbook - a release keeps the backports of a runtime that the method
          ``package`` installed with this version of the collection or a later one.
        - audit playbook - its advice suits the host's RabbitMQ and Elixir, and says
          when a newer package would do. The HTML page opens with what to do, and
          groups hosts that are alike.
        - audit playbook - lists an ``epmd`` that an upgrade left behind, with its
          version. ``otp_info`` returns ``epmd``.
        - audit playbook, status playbook - root also reads the installs in each user's
          ``~/.erlmcp``.
        - crash_test playbook and ``first`` fixture - ``FIRST_PHASE=VERIFY`` runs
          the verify step again on a kept trial.
        - otp role - a run with nothing to do sends hosts only the code that reads.
        - otp role - its workers are the public modules, and a failed download or
          compile shows as a failed task that is rescued.
        - otp_build - no longer precompile the emulator's headers. They saved about
          3% of a compile, and depended on the exact text of OTP's makefiles. The
          machine code is the same.
        - otp_dependencies - it installs ccache with a toolchain, if the distribution
          has it.
        - otp_fetch, otp_unpack - the state ``checked`` says whether a version can
          be obtained.
        - otp_info - returns ``digest``, ``dependents`` and ``rollout``.
        - otp_provide_packages - on Debian and Ubuntu, the host's own ``apt-cache``
          now says which packages a switch or a removal would break. A dependency
          that was unmet already is not counted.
        - otp_rollout role - it knows RabbitMQ 3.9 to 4.3, and only warns of a newer
          patch of the major that a host already runs.
        - otp_rollout role - it says when an ``epmd`` stays on the old OTP.
        - otp_rollout role - it takes the variables of the role ``otp`` as role parameters
          too.
        - otp_rollout role - the preset ``rabbitmq`` checks alarms in a way that works
          on RabbitMQ 4.3, names the queues that would lose their quorum, and finds
          Fedora's tools.
        - otp_rollout role - the preset ``rabbitmq`` names the classic queues that
          pause with a node. A rollout to an older version is reported as a rollback,
          and hosts that were left behind are named.
        - status playbook - it shows digests, and says when hosts of one platform
          and version differ.
      release_summary: Adds lock files, bundles, adoption from the distribution's
        Erlang, and the playbook ``patch``. Nothing goes backwards unasked, and the
        audit passes only what it has seen. ``docs/upgrading.md`` has the step for
        each change.
      security_fixes:
        - The shipped advisories now end on 2026-11-24, and say what they lack. The
          earlier table was made from an excerpt, and advised 28.5.0.4, which has
          32 later advisories. Once the table is 30 days old, the role advises the
          newest patch and gives no number.
        - audit playbook - a range in a CVE record was dropped if its status was not
          in lower case, was unknown, or had a date for a version. It now counts,
          or is reported as not covered.
        - audit playbook, otp_info - a VM was credited with a fix that had been installed
          over its files after it started. It was missed if its emulator had another
          name, and so were applications from ``ERL_LIBS``, ``-pa`` and ``-pz``.
        - crash_test playbook and ``first`` fixture - the report and the JUnit file
          no longer show the values of extra variables on the command line, or those
          of variables with the name of a secret.
        - otp role - a tree or an artifact that 1.0.0 built with a patch to Erlang
          code is built again, since the patch may have missed the prebuilt modules.
        - otp_rollout role - a command's arguments and output, which may hold a cookie,
          are not shown.
    fragments:
      - less-code.yml
      - lock-adopt-patch.yml
      - safe-audit.yml
      - safe-handlers.yml
      - safe-installs.yml
    release_date: '2026-12-30'
