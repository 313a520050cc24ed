---
requires_ansible: ">=2.16.0"
action_groups:
  beam:
    - notification
    - notification_handler
    - notification_info
    - otp_artifact
    - otp_attempt
    - otp_build
    - otp_companion
    - otp_dependencies
    - otp_fetch
    - otp_info
    - otp_prune
    - otp_switch
    - otp_unpack
    - otp_verify
    - session_backend
    - session_info
    - session_tool
