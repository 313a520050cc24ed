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
minor_changes:
  - >-
    otp_info - returns the state of the service in ``rollout``, ``oneshot`` for each VM, the runtimes that were
    ``rolled_back`` on the host, and ``from_lock``. The home keeps the last two in the new file ``history.json``.
  - >-
    audit playbook - each host in the JSON report has ``service``, ``fail_on``, ``max_age``, ``stale``, ``rolled_back`` and
    ``from_lock``. The gauge ``erlmcp_audit_service_down`` and its alert rule are new.
bugfixes:
  - audit playbook - the advice never says to restart a VM that ends by itself, such as a timer's escript.
  - audit playbook - the ``--limit`` of an advised command works for a host with a space, a colon or a comma in its name.
