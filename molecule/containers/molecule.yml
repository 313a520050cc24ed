---
# The role on containers of two Debian releases, in the engine that DOCKER_HOST names. It needs the images that
# inventory.ini lists and the collection community.docker. SCENARIO_VARS names a file with otp_version and any other
# variables. tests/containers/test_molecule.py provides all of that.
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory.ini
        - --extra-vars=@${SCENARIO_VARS}
  playbooks:
    create: create.yml
    converge: ../converge.yml
    verify: ../verify.yml
    destroy: destroy.yml
dependency:
  name: galaxy
  enabled: false
scenario:
  test_sequence: [create, converge, idempotence, verify, destroy]
