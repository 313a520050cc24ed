---
breaking_changes:
  - resume_handlers role - it fails without the callback, where it used to warn. Add ``erlmcp.beam.durable_handlers`` to
    ``callbacks_enabled``, or remove the role.
bugfixes:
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
  - The collection works on ansible-core 2.16 and later, its callbacks and the crash tester included. An older release
    gets one sentence with the ``pip`` command that upgrades it.
  - Only a crash test imports the crash tester's code.
