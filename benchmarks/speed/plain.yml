---
# What a user might write in place of the role. It verifies nothing, syncs nothing, and does not recover from a kill.
- name: Install a tarball
  hosts: all
  gather_facts: false
  tasks:
    - name: Make its directory
      ansible.builtin.file:
        path: "{{ home }}/otp"
        state: directory
        mode: "0755"

    - name: Download it
      ansible.builtin.get_url:
        url: "{{ url }}"
        dest: "{{ home }}/otp.tar.gz"
        mode: "0644"

    - name: Unpack it
      ansible.builtin.unarchive:
        src: "{{ home }}/otp.tar.gz"
        dest: "{{ home }}/otp"
        remote_src: true
        creates: "{{ home }}/otp/bin"

    - name: Link it
      ansible.builtin.file:
        src: otp
        dest: "{{ home }}/current"
        state: link

    - name: Put it on the PATH
      ansible.builtin.copy:
        content: "export PATH={{ home }}/current/bin:$PATH\n"
        dest: "{{ home }}/env.sh"
        mode: "0644"
