---
- name: dependencies | Install what a build and a runtime need
  erlmcp.beam.otp_dependencies:
    build: >-
      {{ 'source' in otp_methods and not otp_build_image and (not otp_builders or inventory_hostname in otp_builders) }}
    runtime: true
    patch: "{{ otp_build_patches | default([], true) | length > 0 }}"
    build_flags: "{{ omit if otp_build_flags | default('') == '' else otp_build_flags }}"
    build_openssl: "{{ otp_build_openssl | default(omit, true) }}"
    build_env: "{{ otp_build_env | default(omit, true) }}"
    build_docs: "{{ otp_build_docs | default(omit, true) }}"
    sctp: "{{ 'image' in otp_methods }}"
  become: "{{ otp_dependencies_become | bool }}"
  become_user: root
