---
breaking_changes:
  - resume_handlers role - it fails without the callback, where it used to warn. Add ``erlmcp.beam.durable_handlers`` to
    ``callbacks_enabled``, or remove the role.
  - resume_handlers role - it fails if a file of the journal cannot be read, after it has resumed the others. Run that
    host's handlers by hand, and delete the file.
  - crash_test playbook and ``first`` fixture - a playbook with no image, inventory or verify step is refused, since it
    ran on the controller. Name an image, or set ``crash_test_local=true``.
  - crash_test playbook and ``first`` fixture - with containers or remote hosts, a task that would change the controller
    fails. Leave it out with ``--skip-tags``, or set ``crash_test_local=true``.
  - crash_test playbook and ``first`` fixture - a task fails if it would reach a machine that is not a host of the test,
    by any connection plugin. Leave it out with ``--skip-tags``, or name that host in ``crash_test_inventory``.
  - session_tool - starting a running tool with another command, directory, limit or Erlang setting in its environment
    fails, where it used to return the old command's result. Stop it first with ``state=stopped``, or use another name.
security_fixes:
  - crash_test playbook and ``first`` fixture - the report and the JUnit file no longer show the values of extra
    variables on the command line, or those of variables with the name of a secret.
bugfixes:
  - session_tool - an ``epmd`` that one job's VM started is no longer ended under the nodes of another job.
  - durable_handlers callback - an entry is resumed only by its own play, also if plays have no name, have a variable
    in their name, or come from one file that is imported twice.
  - durable_handlers callback - two inventories that use one host name no longer resume each other's entries.
  - durable_handlers callback - a run leaves alone the entries of a run that is still going.
  - durable_handlers callback - a pending handler runs at the flush that would have run it, so that a role which then
    waits for its service no longer fails in every rerun.
  - durable_handlers callback - a listener that fails under ``ignore_errors`` no longer makes the other listeners of
    its topic run in every later run.
  - durable_handlers callback - a handler is resumed if its name holds a role's parameter, its own ``vars`` or an
    included role's default.
  - durable_handlers callback - a resumed handler that its ``when`` skips is reported as still owed, with the command
    that clears it. It used to be dropped.
minor_changes:
  - crash_test playbook and ``first`` fixture - ``FIRST_PHASE=VERIFY`` runs the verify step again on a kept trial.
  - The guide to notifications restarts a service with a rollout, and no longer from a handler on ``otp.activated``. It
    has an example of a handler that delivers to a running Erlang node.
  - The collection works on ansible-core 2.16 and later, its callbacks and the crash tester included. An older release
    gets one sentence with the ``pip`` command that upgrades it.
  - Only a crash test imports the crash tester's code.
