---
# Run this on the container or machine from which an image is taken.
#   ansible-playbook -i inventory bake-image.yml -e otp_version=27.3.4.20
- name: Bake OTP into an image
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  module_defaults:
    group/erlmcp.beam.beam:
      home: "{{ otp_home | default(omit, true) }}"
  roles:
    - role: erlmcp.beam.otp
      otp_provide_packages: true
  tasks:
    - name: Remove the versions that nothing needs
      erlmcp.beam.otp_prune:

    - name: Remove the downloads
      erlmcp.beam.otp_attempt:
        state: cleared
