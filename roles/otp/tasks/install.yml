---
# One round. `_in_role` lets the fleet's plan see how a task went; leave it out of a playbook of your own.
- name: install | Install system packages
  ansible.builtin.include_tasks: dependencies.yml
  when: otp_install_dependencies | bool and not __otp_later_round | default(false)

- name: install | Use a ready build, or choose who compiles
  erlmcp.beam._otp_step: {step: plan, most_rounds: 10}
  register: __otp_plan

- name: install | Ask other hosts for their build
  erlmcp.beam._otp_step: {step: ask}
  delegate_to: "{{ __otp_helper }}"
  loop: "{{ __otp_plan.helpers }}"
  loop_control: {loop_var: __otp_helper}

- name: install | Fetch the source
  erlmcp.beam.otp_fetch:
    <<: &attempt
      home: "{{ otp_home }}"
      cache_dir: "{{ otp_cache_dir }}"
      build_dir: "{{ otp_build_dir }}"
      version: "{{ __otp_plan.version }}"
      attempt: "{{ __otp_plan.attempt }}"
      _in_role: true
    url: "{{ otp_source_url }}"
    src: "{{ __otp_plan.source.src }}"
    checksum: "{{ __otp_plan.source.checksum }}"
    ca_path: "{{ otp_ca_path }}"
    retries: "{{ otp_download_retries }}"
    retry_delay: "{{ otp_download_retry_delay }}"
    stall_timeout: "{{ otp_download_stall_timeout }}"
    timeout: "{{ otp_download_timeout }}"
  register: __otp_source
  when: __otp_plan.fetch

- name: install | Compile
  erlmcp.beam.otp_build:
    <<: *attempt
    src: "{{ __otp_source.path | default(none) }}"
    source_checksum: "{{ otp_source_checksum }}"
    git_ref: "{{ otp_git_ref }}"
    git_commit: "{{ __otp_plan.git_commit }}"
    patch_texts: "{{ __otp_plan.patch_texts }}"
    # begin generated: build arguments
    build_flags: "{{ otp_build_flags }}"
    build_skip: "{{ otp_build_skip }}"
    build_profile: "{{ otp_build_profile }}"
    build_openssl: "{{ otp_build_openssl }}"
    build_env: "{{ otp_build_env }}"
    build_debug_symbols: "{{ otp_build_debug_symbols }}"
    build_emulators: "{{ otp_build_emulators }}"
    build_docs: "{{ otp_build_docs }}"
    build_plt: "{{ otp_build_plt }}"
    # end generated
    build_jobs: "{{ otp_build_jobs | string }}"
    build_user: "{{ otp_build_user }}"
    build_image: "{{ otp_build_image }}"
    docker_host: "{{ otp_docker_host }}"
    timeout: "{{ otp_build_timeout }}"
    min_free_mb: "{{ otp_build_min_free_mb }}"
    max_build_mb: "{{ otp_build_max_mb }}"
    require: "{{ otp_require }}"
    verify_timeout: "{{ otp_verify_timeout }}"
    verify_flags: "{{ otp_verify_flags }}"
  register: __otp_built
  when: __otp_plan.compile and __otp_source.error is not defined

- name: install | Verify
  erlmcp.beam.otp_verify:
    home: "{{ otp_home }}"
    path: "{{ __otp_tree }}"
    version: "{{ __otp_plan.version }}"
    require: "{{ otp_require }}"
    timeout: "{{ otp_verify_timeout }}"
    max_age: 86400 # The pass that sealed the tree will do, unless a file or a system library has changed since.
    _in_role: true
  when: __otp_plan.compile and __otp_tree is truthy # otp_unpack has just verified a ready build.

- name: install | Commit
  erlmcp.beam._otp_step: {step: commit}
  register: otp_result
  when: __otp_tree is truthy

- name: install | Take another round
  ansible.builtin.include_tasks: install.yml
  vars: {__otp_later_round: true}
  when: __otp_tree is falsy
