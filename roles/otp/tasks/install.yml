---
- name: install | Install system packages
  erlmcp.beam.otp_dependencies:
    build: >-
      {{ 'source' in otp_methods and not otp_build_image and (not otp_builders or inventory_hostname in otp_builders) }}
    runtime: true
    patch: "{{ otp_build_patches | length > 0 }}"
    build_flags: "{{ otp_build_flags }}"
    build_openssl: "{{ otp_build_openssl }}"
    build_env: "{{ otp_build_env }}"
    build_docs: "{{ otp_build_docs }}"
  become: true
  become_user: root
  when: otp_install_dependencies | bool

- name: install | Obtain
  ansible.builtin.import_tasks: obtain.yml

- name: install | Commit
  erlmcp.beam._otp_step:
    step: commit
  register: otp_result
