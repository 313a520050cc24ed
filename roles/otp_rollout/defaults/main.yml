---
# Each is described in meta/argument_specs.yml. The variables of the role erlmcp.beam.otp say what to install.
otp_rollout_preset: null
otp_rollout_service: null
otp_rollout_check: null
otp_rollout_drain: null
otp_rollout_restart: null
otp_rollout_health: null
otp_rollout_resume: null
otp_rollout_timeout: 300
otp_rollout_pause: 0
otp_rollout_deadline: null
otp_rollout_refresh: false
otp_rollout_adopt: false
otp_rollout_relink: false
otp_rollout_relink_trust: []
otp_rollout_batch: null
otp_rollout_peers: null
otp_rollout_max_unreachable: 0
otp_rollout_allow_incompatible: "{{ otp_allow_incompatible | default(false) }}"
