---
breaking_changes:
  - otp and otp_rollout roles, otp_attempt - a switch to an older version is refused. Raise the pin, or set
    ``otp_allow_downgrade=true``.
  - otp role - the default version no longer replaces another one, and is not installed when a variable looks like a
    misspelt ``otp_version``. Set ``otp_version``.
  - otp_rollout role - it has no default version. Set ``otp_version``.
  - otp role - ``otp_version`` and ``otp_version_file`` are refused if they disagree. Unset one of them.
  - otp and otp_rollout roles - a build with patches or build options is not replaced by a run that does not set them. Set
    them in the inventory, or to an empty value to drop them.
  - otp role - the variables for build options, patches and the git ref are undefined until you set them. Where your own
    tasks read one, add ``| default(...)``.
  - otp role, otp_attempt, otp_switch - an OTP that the installed RabbitMQ, Elixir or a package does not support is refused,
    where it was a warning. Choose one that fits, or set ``otp_allow_incompatible=true``.
  - otp role, otp_attempt - they do not switch under a running service that a rollout has moved. Run the rollout with the
    new version first.
  - otp role, otp_attempt, otp_switch - they do not switch while a rollout is under way or interrupted. Finish the rollout.
  - otp role - ``conda`` is no longer a default method. Add it to ``otp_methods``.
  - otp role - a binary that lacks an application of the active runtime is skipped. To take it, set
    ``otp_allow_downgrade=true``.
  - otp role - the default build cache serves only plays with the same inventory and ``hosts`` pattern, and no longer
    offers what 1.1.0 put in it. To share as before, set ``otp_artifact_cache=~/.cache/erlmcp-beam/builds``.
  - otp role - the last failed task only points to the cause, which is shown once. In a ``rescue``, read ``otp_result.msg``
    in place of ``ansible_failed_result.msg``.
  - otp role, otp_attempt - an installed VM that does not answer in time fails the task, where it was a warning. Raise
    ``otp_verify_timeout``.
  - otp role - ``otp_state=latest`` fails if dnf or conda cannot be asked. Offline, use ``otp_state=present``.
  - otp role, otp_build - under a root login, configure and make run as an unprivileged user, who must be able to reach the
    home. Otherwise set ``otp_build_user=root``.
  - All modules - root refuses a home below a directory that a group or everyone can write. Run ``chmod go-w`` on it.
  - otp role, otp_switch - root refuses to link another user's home into a directory on root's PATH. Use a home of root's.
  - otp_rollout role - a host or peer that cannot be read stops the rollout. Raise ``otp_rollout_max_unreachable``.
  - otp_rollout role - a host with a notification handler that runs a program on ``otp.activated`` is refused. Remove the
    handler, or give it ``rollout.completed``.
  - otp_rollout role - the restart must leave a VM that runs the new tree, and with no health command every VM and port
    must come back. Start the service from ``<home>/current``, and set ``otp_rollout_health`` if its ports vary.
  - otp_rollout role - a failed command's output is no longer in the result. Read the log that the message names.
  - otp_rollout role - an OTP that RabbitMQ 3.9, 3.10 or 4.3 does not support is refused, and so is one outside the
    majors of the nearest known series for any other RabbitMQ. Choose one that fits, or set ``otp_allow_incompatible=true``.
  - otp_rollout role - with the preset ``rabbitmq``, an alarm on any node keeps the next one up. Clear the alarm.
  - otp role, otp_attempt - a version that an unfinished rollout needs is not removed. Finish the rollout.
  - otp_verify, otp_unpack - a tree or an artifact that 1.0.0 built with a patch to Erlang code is refused. Run the role,
    which builds it again.
security_fixes:
  - otp role - a tree or an artifact that 1.0.0 built with a patch to Erlang code is built again, since the patch may have
    missed the prebuilt modules.
  - otp_rollout role - a command's arguments and output, which may hold a cookie, are not shown.
minor_changes:
  - New variables ``otp_allow_downgrade``, ``otp_allow_incompatible`` and ``otp_rollout_max_unreachable``.
  - New events ``download.progress`` and ``build.phase``.
  - otp role - its workers are the public modules, and a failed download or compile shows as a failed task that is rescued.
  - otp role - a run with nothing to do sends hosts only the code that reads.
  - otp_rollout role - it knows RabbitMQ 3.9 to 4.3, and only warns of a newer patch of the major that a host already runs.
  - otp_rollout role - the preset ``rabbitmq`` checks alarms in a way that works on RabbitMQ 4.3, names the queues that
    would lose their quorum, and finds Fedora's tools.
  - otp_rollout role - it says when an ``epmd`` stays on the old OTP.
bugfixes:
  - otp role - ``latest`` no longer goes back when an index lags.
  - otp_info, status playbook - a failure is cleared by a later success.
  - otp_prune - it keeps the trees that a rollout needs.
  - otp_rollout role - it rolls back on a full disk, confirms finished hosts again before each next one, and reads its
    table afresh.
  - otp_rollout role - a host that a killed run has drained is resumed before it is checked, and a failed drain is not
    blamed on the new OTP.
  - otp_rollout role - a rollback no longer fails because a file of the earlier runtime has been edited.
  - otp_rollout role - under ``serial``, ``include_role`` makes one rollout, and not one for each batch.
  - otp_rollout role - a restart gets as long as its unit allows, and a timeout ends all that a command has started.
  - The example ``release.yml`` unpacks beside the running release, checks it and goes back. ``rabbitmq-cluster.yml`` keeps
    its list of nodes under ``--limit``.
