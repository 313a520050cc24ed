---
major_changes:
  - >-
    patch playbook - it makes one plan for the whole fleet, prints it, and follows it. Its last screen has the advisories,
    each host's result and time out of service, the lock's changes, and one next step.
  - >-
    otp_rollout role and patch playbook - hosts go in waves. Dead members go first, then one canary for each new runtime,
    then the clusters side by side, and hosts with no service last. The cost of a rollout grows linearly.
breaking_changes:
  - >-
    otp_rollout role and patch playbook - no member goes down while another is dead or fails its health command, also if
    that one is outside ``--limit``. The health command therefore also runs on the old version. Mend that member, or include
    it in the run, which then takes it first.
  - >-
    otp_rollout role and patch playbook - a run that lacks a command which the host's last rollout had is refused. Move the
    ``otp_rollout_*`` variables into the inventory, or set the one that you no longer want to ``[]``.
  - >-
    otp_rollout role - the first host of a new runtime goes alone, whatever ``otp_rollout_batch`` or ``serial`` is, and
    ``otp_rollout_pause`` also applies to the last host. Allow for the time.
  - >-
    patch playbook - clusters advance side by side. If two services must not restart together, name the hosts of both in
    ``otp_rollout_peers``.
  - >-
    patch playbook - it never chooses a runtime that was rolled back on that cluster. To try one again, run
    ``erlmcp.beam.rollout`` with that version.
  - >-
    patch playbook - the hosts and the lock file must agree. It moves an entry up to what the hosts run, and hosts up to a
    newer entry of their major, and otherwise fails. To stage a new entry, give production a lock file of its own.
  - >-
    lock playbook - it no longer drops the entries that no host wants. Set ``otp_lock_prune`` for that. It moves an entry up
    to a newer runtime that the hosts run, so ``--check`` fails until you have run it.
minor_changes:
  - >-
    A relative ``otp_lock_file`` that is not in the working directory is looked for beside the inventory. Only ``lock``
    creates the file.
  - patch playbook - a fix that ``otp_version`` names or includes comes first, and ``otp_audit_fail_on=never`` counts as 7.
bugfixes:
  - >-
    otp_rollout role - a host that skips the role, or has left the play before it, counts as a peer. It used to stop the
    rollout, even with exit status 0.
  - patch playbook - a service that has died is still a member of its cluster, and a timer's escript is no service.
  - patch playbook - a host's name may have a space or a colon, and it may run twice in one playbook.
  - patch playbook - a new host gets the runtime that the others run, even if no source lists that release yet.
  - patch playbook - if one host cannot say what it can obtain, as with a full disk, another is asked.
  - patch playbook - it blames the member that does not answer, and not the hosts that this holds back.
  - patch and lock playbooks - an entry that another run has changed meanwhile is never overwritten.
  - lock playbook - a platform whose label has changed keeps the version that was locked for the request.
