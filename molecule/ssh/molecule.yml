---
# The role on hosts that you can already log in to. SCENARIO_INVENTORY names their inventory, and SCENARIO_VARS a file
# with otp_version and any other variables. tests/containers/test_molecule.py provides both.
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${SCENARIO_INVENTORY}
        - --extra-vars=@${SCENARIO_VARS}
  playbooks:
    converge: ../converge.yml
    verify: ../verify.yml
dependency:
  name: galaxy
  enabled: false
scenario:
  test_sequence: [converge, idempotence, verify]
