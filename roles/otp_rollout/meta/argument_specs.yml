---
argument_specs:
  main:
    short_description: Roll a new Erlang/OTP through a running service
    description:
      - Installs on all hosts, then drains, switches, restarts, confirms and resumes one host at a time.
      - The variables of the role C(erlmcp.beam.otp) say what to install.
      - A command is an argv list. It may be run twice, and no shell is involved.
    author: The erlmcp.beam maintainers
    version_added: 1.1.0
    options:
      otp_rollout_preset:
        description: V(rabbitmq) supplies the unit and the commands for RabbitMQ. The other variables override it.
        type: str
      otp_rollout_service:
        description: The systemd unit. Without one, the service is every VM of the home that is not a session's.
        type: str
      otp_rollout_check:
        description: A command that must pass before a host is taken down. It is repeated until the timeout.
        type: raw
      otp_rollout_drain:
        description: A command that takes the host out of service.
        type: raw
      otp_rollout_restart:
        description: A command that restarts the service, or starts it if it is down. By default the unit is restarted.
        type: raw
      otp_rollout_health:
        description: A command that passes once the service is healthy. It is repeated until the timeout.
        type: raw
      otp_rollout_resume:
        description: A command that puts the host back in service.
        type: raw
      otp_rollout_timeout:
        description: Seconds for each command, and for each wait. A unit's restart may take as long as the unit allows.
        type: float
        default: 300
      otp_rollout_pause:
        description: Seconds for which an upgraded host must stay healthy before the rollout goes on or ends. One that
          does not is rolled back.
        type: float
        default: 0
        version_added: 2.0.0
      otp_rollout_deadline:
        description: Seconds from the start of C(ansible-playbook), after which no further host is taken down. A host that
          has begun its turn finishes it. Those that were not reached fail the run, and the next run goes on with them.
        type: float
        version_added: 3.0.0
      otp_rollout_refresh:
        description: Also give a turn to a service that has the right version, if its VMs run a file that has been replaced
          since they started, such as the system's libcrypto.
        type: bool
        default: false
        version_added: 3.0.0
      otp_rollout_adopt:
        description: Take the service over from the distribution's Erlang, whose packages are exchanged for the provided
          one; or from an install of kerl, asdf or your own.
        type: bool
        default: false
        version_added: 2.0.0
      otp_rollout_relink:
        description: V(true) gives the service's Mix or relx release new boot files, so that it runs a later patch of its
          OTP without being rebuilt. V(undo) gives the release its own boot files back.
        type: raw
        default: false
        version_added: 3.0.0
      otp_rollout_relink_trust:
        description: The names of releases that you have built yourself, on an unchanged OTP. They are relinked even if no
          build of that OTP is installed to compare them with, or if they are in a deb or an rpm.
        type: list
        elements: str
        default: []
        version_added: 3.0.0
      otp_rollout_batch:
        description: How many hosts may be down at once, after the first. By default one, or the whole batch of a play with C(serial).
        type: int
      otp_rollout_peers:
        description: Hosts outside the run that must not be down at the same time. By default, all hosts of the play's
          pattern, whatever C(--limit) says.
        type: list
        elements: str
      otp_rollout_max_unreachable:
        description: How many of the hosts and their peers may be out of reach. With more, no host is taken down.
          With the preset V(rabbitmq), it is also how many other members of the cluster may be down or drained.
        type: int
        default: 0
        version_added: 2.0.0
      otp_rollout_allow_incompatible:
        description: Only warn about an OTP that the installed RabbitMQ, Elixir, packages or release do not support. The default
          is the value of C(otp_allow_incompatible).
        type: bool
      # Ansible refuses a role parameter that is not listed. The role otp checks these.
      # begin generated: otp variables
      otp_version: {type: raw, description: See the role otp.}
      otp_version_file: {type: raw, description: See the role otp.}
      otp_lock_file: {type: raw, description: See the role otp.}
      otp_bundle: {type: raw, description: See the role otp.}
      otp_state: {type: raw, description: See the role otp.}
      otp_home: {type: raw, description: See the role otp.}
      otp_cache_dir: {type: raw, description: See the role otp.}
      otp_build_dir: {type: raw, description: See the role otp.}
      otp_methods: {type: raw, description: See the role otp.}
      otp_activate: {type: raw, description: See the role otp.}
      otp_exclude: {type: raw, description: See the role otp.}
      otp_allow_downgrade: {type: raw, description: See the role otp.}
      otp_allow_incompatible: {type: raw, description: See the role otp.}
      otp_link_dir: {type: raw, description: See the role otp.}
      otp_profile_dir: {type: raw, description: See the role otp.}
      otp_keep: {type: raw, description: See the role otp.}
      otp_provide_packages: {type: raw, description: See the role otp.}
      otp_install_dependencies: {type: raw, description: See the role otp.}
      otp_dependencies_become: {type: raw, description: See the role otp.}
      otp_require: {type: raw, description: See the role otp.}
      otp_verify_hashes: {type: raw, description: See the role otp.}
      otp_verify_timeout: {type: raw, description: See the role otp.}
      otp_verify_flags: {type: raw, description: See the role otp.}
      otp_warn_advisories: {type: raw, description: See the role otp.}
      otp_reconnect_timeout: {type: raw, description: See the role otp.}
      otp_source_url: {type: raw, description: See the role otp.}
      otp_source_file: {type: raw, description: See the role otp.}
      otp_source_checksum: {type: raw, description: See the role otp.}
      otp_git_url: {type: raw, description: See the role otp.}
      otp_git_ref: {type: raw, description: See the role otp.}
      otp_index_url: {type: raw, description: See the role otp.}
      otp_prebuilt_url: {type: raw, description: See the role otp.}
      otp_prebuilt_checksum: {type: raw, description: See the role otp.}
      otp_prebuilt_macos_url: {type: raw, description: See the role otp.}
      otp_image: {type: raw, description: See the role otp.}
      otp_image_repository: {type: raw, description: See the role otp.}
      otp_image_username: {type: raw, description: See the role otp.}
      otp_image_password: {type: raw, description: See the role otp.}
      otp_ca_path: {type: raw, description: See the role otp.}
      otp_controller_ca_path: {type: raw, description: See the role otp.}
      otp_download_retries: {type: raw, description: See the role otp.}
      otp_download_retry_delay: {type: raw, description: See the role otp.}
      otp_download_stall_timeout: {type: raw, description: See the role otp.}
      otp_download_timeout: {type: raw, description: See the role otp.}
      otp_build_flags: {type: raw, description: See the role otp.}
      otp_build_skip: {type: raw, description: See the role otp.}
      otp_build_profile: {type: raw, description: See the role otp.}
      otp_build_openssl: {type: raw, description: See the role otp.}
      otp_build_env: {type: raw, description: See the role otp.}
      otp_build_debug_symbols: {type: raw, description: See the role otp.}
      otp_build_emulators: {type: raw, description: See the role otp.}
      otp_build_docs: {type: raw, description: See the role otp.}
      otp_build_plt: {type: raw, description: See the role otp.}
      otp_build_patches: {type: raw, description: See the role otp.}
      otp_build_jobs: {type: raw, description: See the role otp.}
      otp_build_user: {type: raw, description: See the role otp.}
      otp_build_timeout: {type: raw, description: See the role otp.}
      otp_build_min_free_mb: {type: raw, description: See the role otp.}
      otp_build_max_mb: {type: raw, description: See the role otp.}
      otp_build_image: {type: raw, description: See the role otp.}
      otp_docker_host: {type: raw, description: See the role otp.}
      otp_builders: {type: raw, description: See the role otp.}
      otp_artifact_cache: {type: raw, description: See the role otp.}
      otp_artifact_trusted_keys: {type: raw, description: See the role otp.}
      otp_artifact_signing_key: {type: raw, description: See the role otp.}
      otp_artifact_endpoint_url: {type: raw, description: See the role otp.}
      otp_rebar3_version: {type: raw, description: See the role otp.}
      otp_rebar3_checksum: {type: raw, description: See the role otp.}
      otp_rebar3_url: {type: raw, description: See the role otp.}
      otp_elixir_version: {type: raw, description: See the role otp.}
      otp_elixir_from_version_file: {type: raw, description: See the role otp.}
      otp_elixir_checksum: {type: raw, description: See the role otp.}
      otp_elixir_url: {type: raw, description: See the role otp.}
      # end generated
