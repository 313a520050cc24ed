---
# What `make install` runs.
- name: Install Erlang/OTP on this machine
  hosts: localhost
  gather_facts: false
  roles:
    - role: erlmcp.beam.otp
      vars:
        # conda before source: a first try should take seconds.
        otp_methods: [cache, prebuilt, package, conda, source]
  post_tasks:
    - name: Say how to use it
      ansible.builtin.debug:
        msg: "OTP {{ otp_result.version }} is ready. Use it with:  . {{ (otp_result.path | dirname ~ '/env.sh') | quote }} && erl"
