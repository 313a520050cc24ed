---
major_changes:
  - >-
    otp_rollout role - a host's whole turn, from the drain to the resume or the rollback, is one detached job. The host
    returns to service even if the controller is killed, and a rerun attaches to the job.
breaking_changes:
  - >-
    otp_rollout role - the preset ``rabbitmq`` takes no node down while the cluster is partitioned, or another member is
    down or drained. Mend the cluster. To go on without a member, raise ``otp_rollout_max_unreachable``.
  - >-
    otp_rollout role - below RabbitMQ 4.0, the preset takes no node down that has the only full copy of a mirrored queue,
    whatever ``otp_rollout_check`` is. Run ``rabbitmqctl sync_queue`` for the queues that it names, or set
    ``ha-sync-mode`` to ``automatic`` in their policy.
  - >-
    otp_rollout role and patch playbook - a switch is refused if the service's release has no ERTS and needs other versions
    of OTP's applications, even while the service is stopped. Build the release on the new OTP, and deploy it before the
    rollout. For a rollout's ``--check``, first install that OTP with ``otp_activate=false``.
  - >-
    otp_rollout role - with no unit, a VM counts as the service's unless ``session_tool`` started it. It used to be left
    alone if any session held its version. Start a job's VMs with ``session_tool``, or set ``otp_rollout_service``.
  - >-
    The provided deb pins the distribution's Erlang packages, so that apt cannot install them and remove what needs ours.
    Delete tasks that install ``erlang-*`` packages, and replace your copy of ``leave.yml`` with the one in
    ``docs/examples``.
minor_changes:
  - otp_rollout role - a turn also replaces epmd, unless a node other than the service's is registered with it.
  - >-
    otp_rollout role and patch playbook - the plan has a line for each patch release on the way that is known to change
    behaviour, with the address of its notes.
  - >-
    otp_info - the option ``service`` names a unit whose release is read even if it is stopped. Each VM has its
    ``session``, and ``rollout`` has ``phase`` and ``under_way``.
bugfixes:
  - >-
    otp_rollout role and patch playbook - an unfinished turn is finished before anything else can be refused, such as an
    older ``otp_version``, and even if there is no fix.
  - otp_rollout role - a session's VM no longer passes for a service that is down, or hides one that runs the same version.
  - >-
    otp_rollout role - an adoption starts again the units that stopped with the service or with epmd, and ``--check`` names
    them.
  - >-
    otp_rollout role - the real ``esl-erlang`` can be adopted, and its host gets no epmd units. A package that conflicts
    with ours is found before any host goes down, and a failed exchange is not blamed on the new OTP.
  - >-
    otp_rollout role - below RabbitMQ 4.0, mirrored queues are no longer rebalanced, which could move one to a mirror that
    was not synchronised.
  - otp_rollout role - its steps no longer return ``skipped``, which ansible-core 2.25 removes.
  - >-
    patch playbook - if no source lists the applications of a fix, it says that it does not know whether a release with no
    ERTS would boot. Such a release is no longer taken for a session.
  - >-
    examples - ``leave.yml`` prints its plan under ``--check``, starts again the units that it stops, checks RabbitMQ's
    members and mirrors, and finishes a host's exchange even if the controller is killed.
