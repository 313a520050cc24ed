---
# ansible-playbook -i inventory erlmcp.beam.patch -b
# It takes the variables of the audit, the lock and the rollout. A play with nothing to do has no hosts.
- name: Audit Erlang/OTP across the fleet
  hosts: "{{ query('erlmcp.beam._hosts', target | default('all'), 'otp_audit_json', 'otp_audit_html') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Remove the report of an earlier run # noqa: run-once[task]
      erlmcp.beam._discard_reports:
        otp_audit_json: "{{ otp_audit_json | default('') }}"
        otp_audit_html: "{{ otp_audit_html | default('') }}"
      run_once: true
      when: otp_audit_json is defined or otp_audit_html is defined

    - name: Read each host # noqa: ignore-errors
      erlmcp.beam._otp_patch: {step: read_host}
      ignore_errors: true
      ignore_unreachable: true

    - name: Find the hosts that need a fix # noqa: run-once[task]
      erlmcp.beam._otp_patch: {step: assess}
      run_once: true

- name: Finish the turns that an earlier run began
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'finish') }}"
  gather_facts: false
  tasks:
    - name: Wait for the host's turn, or take it to its end
      erlmcp.beam._otp_patch: {step: finish}
      ignore_unreachable: true

- name: Choose a fix for each group of hosts that are alike
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'choose', for_play=true) }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Find the best version that passes, and that can be obtained here
      erlmcp.beam._otp_patch: {step: choose}
      when: inventory_hostname in query('erlmcp.beam._patch_hosts', 'choose')
      ignore_unreachable: true

    - name: Plan # noqa: run-once[task]
      erlmcp.beam._otp_patch: {step: plan}
      register: __otp_obtaining
      run_once: true

    - name: Obtain the fixes that are to be locked
      ansible.builtin.include_tasks: tasks/obtain.yml
      loop: "{{ __otp_obtaining.rounds if inventory_hostname in __otp_obtaining.hosts | default([]) else [] }}"
      loop_control: {loop_var: __otp_round}

- name: Obtain every fix
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'obtain', 'check', for_play=true) }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Install the fix beside the running version
      ansible.builtin.include_tasks: tasks/apply.yml
      vars: {__otp_step: prepare, __otp_role: erlmcp.beam.otp}
      when: inventory_hostname in query('erlmcp.beam._patch_hosts', 'obtain')

    - name: Check the members of their clusters that need no fix
      erlmcp.beam._otp_patch: {step: check_neighbour}
      when: inventory_hostname in query('erlmcp.beam._patch_hosts', 'check')
      ignore_unreachable: true

    - name: Update the lock file, and form the clusters # noqa: run-once[task]
      erlmcp.beam._otp_patch: {step: schedule}
      run_once: true

- name: Switch the hosts that run no service
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'switch', for_play=true) }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Activate the fix
      ansible.builtin.include_tasks: tasks/apply.yml
      vars: {__otp_step: begin, __otp_role: erlmcp.beam.otp}
      when: inventory_hostname in query('erlmcp.beam._patch_hosts', 'switch')

- name: Roll out where a service runs
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'roll', for_play=true) }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Find each host's cluster
      erlmcp.beam._otp_patch: {step: begin}
      when: inventory_hostname in query('erlmcp.beam._patch_hosts', 'roll')
      register: __otp_patch

    # Ansible runs an include once for each value of the loop's variable, with the hosts that have that value.
    - name: Roll out, one cluster after another
      ansible.builtin.include_tasks: tasks/apply.yml
      vars: {__otp_step: null, __otp_role: erlmcp.beam.otp_rollout}
      loop: "{{ [] if __otp_patch is skipped else [__otp_patch.cluster] }}"
      loop_control: {loop_var: __otp_cluster}

- name: Audit the patched hosts again
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'read_again') }}"
  gather_facts: false
  tasks:
    - name: Read each host # noqa: ignore-errors
      erlmcp.beam._otp_patch: {step: read_again}
      ignore_errors: true
      ignore_unreachable: true

- name: Report
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Show each host before and after # noqa: run-once[task]
      erlmcp.beam._otp_patch: {step: report}
      run_once: true

- name: Fail each host that does not pass the audit
  hosts: "{{ query('erlmcp.beam._patch_hosts', 'fail') }}"
  gather_facts: false
  tasks:
    - name: Fail
      erlmcp.beam._otp_patch: {step: judge}
