---
- name: Use the install as a user would
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask a VM for its version, and for a hash
      ansible.builtin.shell:
        cmd: >-
          . {{ (otp_home | default('/opt/erlmcp') ~ '/env.sh') | quote }} &&
          erl -noinput -eval '
          Release = filename:join([code:root_dir(), "releases", erlang:system_info(otp_release)]),
          {ok, Version} = file:read_file(filename:join(Release, "OTP_VERSION")),
          io:format("~s ~b", [string:trim(Version), bit_size(crypto:hash(sha256, <<>>))]), halt().'
      register: answer
      changed_when: false

    - name: Check the answer
      ansible.builtin.assert:
        that: answer.stdout == otp_version ~ ' 256'
