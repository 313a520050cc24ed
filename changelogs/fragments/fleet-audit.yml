---
breaking_changes:
  - >-
    audit and patch playbooks - each host is judged by its own ``otp_audit_ignore``, ``otp_audit_fail_on`` and
    ``otp_audit_max_age``. The first host's values used to hold for all. Move those that are meant for every host to
    ``group_vars/all``.
  - >-
    audit and patch playbooks - the run fails if ``otp_audit_sources``, ``otp_bundle``, the controller's CA or the path of a
    report differs between two hosts. Set the variable for the group ``all``, or run once for each group with ``--limit``.
  - >-
    audit and status playbooks - a host fails if its service is down, which means that it has no VM and was not stopped on
    purpose. Start the service, or run ``systemctl reset-failed`` on a unit that is meant to be off. For a service with no
    unit that is gone for good, remove ``service.json`` and ``run/rollout-claim`` from the home.
  - >-
    otp and otp_rollout roles - a host remembers that a lock file or a bundle made its runtime active, and a run that has
    neither may not switch it (``not_chosen``). Set ``otp_lock_file`` in the inventory, where the collection's playbooks see
    it too. To do without a lock, set it to an empty value. The role no longer defines ``otp_lock_file`` and ``otp_bundle``
    as null, so your own tasks must read them with ``default``.
  - >-
    Every playbook but ``crash_test`` fails before it touches a host if Ansible could not load an inventory source, or a
    file in an inventory directory. Correct that source. Move a file that is no inventory out of the directory.
  - >-
    Every playbook but ``install`` refuses ``--start-at-task`` and ``--step``, also where it is imported. A playbook that is
    run by its own name refuses ``--tags`` and ``--skip-tags`` that leave out all its tasks. Run it without these options.
  - >-
    audit playbook and otp_advisories lookup - feeds are verified against the system's CA certificates, and no longer those
    that come with ``requests``. If the controller has none, install them, or set ``otp_controller_ca_path``.
minor_changes:
  - audit playbook and otp_advisories lookup - the controller no longer needs ``requests``.
  - >-
    audit and patch playbooks - the metrics file keeps the hosts that are outside a run, until they leave the inventory. The
    gauge ``erlmcp_audit_read_timestamp_seconds`` says when each was read, and has an alert rule.
  - >-
    audit playbook - a host's inactive installs share one line of the table, and the page does not colour an advisory that
    no runtime in use has.
  - audit and status playbooks - a fleet that passes costs one task for each host, and one for the report.
  - status playbook - the table and the JSON show the state of the service, and which VMs are ``oneshot``.
  - >-
    otp_info - returns the state of the service in ``rollout``, ``oneshot`` for each VM, the runtimes that were
    ``rolled_back`` on the host, and ``from_lock``. The home keeps the last two in the new file ``history.json``.
  - >-
    audit playbook - each host in the JSON report has ``service``, ``fail_on``, ``max_age``, ``stale``, ``rolled_back`` and
    ``from_lock``. The gauge ``erlmcp_audit_service_down`` and its alert rule are new.
bugfixes:
  - audit playbook - a second audit in one run of ``ansible-playbook`` reads the advisories again.
  - audit playbook - the advice for an old epmd says that the service's next turn replaces it.
  - audit playbook - the command that is advised for over ten hosts keeps the audit's own ``target`` and ``--limit``.
  - playbooks - ``target`` may be the name of a host with a space or a colon in it.
  - audit playbook - the advice never says to restart a VM that ends by itself, such as a timer's escript.
  - audit playbook - the ``--limit`` of an advised command works for a host with a space, a colon or a comma in its name.
