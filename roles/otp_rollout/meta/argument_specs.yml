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
        description: The systemd unit. Without one, the service is every VM of the home that no session holds.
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
        description: Seconds for which an upgraded host must stay healthy before the next is taken down. One that does
          not is rolled back.
        type: float
        default: 0
        version_added: 2.0.0
      otp_rollout_adopt:
        description: Take the service over from the distribution's Erlang, whose packages are exchanged for the provided
          one; or from an install of kerl, asdf or your own.
        type: bool
        default: false
        version_added: 2.0.0
      otp_rollout_batch:
        description: How many hosts may be down at once. By default one, or the whole batch of a play with C(serial).
        type: int
      otp_rollout_peers:
        description: Hosts outside the run that must not be down at the same time. By default, all hosts of the play's
          pattern, whatever C(--limit) says.
        type: list
        elements: str
      otp_rollout_max_unreachable:
        description: How many of the hosts and their peers may be out of reach. With more, no host is taken down.
        type: int
        default: 0
        version_added: 2.0.0
      otp_rollout_allow_incompatible:
        description: Only warn about an OTP that the installed RabbitMQ, Elixir or packages do not support. The default
          is the value of C(otp_allow_incompatible).
        type: bool
