---
minor_changes:
  - The collection works on ansible-core 2.16 and later, its callbacks and the crash tester included. An older release
    gets one sentence with the ``pip`` command that upgrades it.
  - Only a crash test imports the crash tester's code.
