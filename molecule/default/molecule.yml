---
# The role on this machine, with conda-forge's build, in a home that is thrown away.
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory.ini
        - --extra-vars=otp_home=${MOLECULE_EPHEMERAL_DIRECTORY}/home
  playbooks:
    converge: ../converge.yml
    verify: ../verify.yml
    cleanup: cleanup.yml
dependency:
  name: galaxy
  enabled: false
scenario:
  test_sequence: [converge, idempotence, verify, cleanup]
