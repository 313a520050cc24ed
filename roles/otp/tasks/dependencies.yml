---
- name: dependencies | Install what a build and a runtime need
  erlmcp.beam.otp_dependencies:
    build: >-
      {{ 'source' in otp_methods and not otp_build_image and (not otp_builders or inventory_hostname in otp_builders) }}
    runtime: true
    patch: "{{ otp_build_patches | length > 0 }}"
    sctp: "{{ 'image' in otp_methods }}"
    build_flags: "{{ omit if otp_build_flags == '' else otp_build_flags }}"
    build_openssl: "{{ otp_build_openssl }}"
    build_env: "{{ otp_build_env }}"
    build_docs: "{{ otp_build_docs }}"
  become: "{{ otp_dependencies_become | bool }}"
  become_user: root
