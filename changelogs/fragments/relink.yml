---
major_changes:
  - >-
    patch playbook, otp_rollout role - with ``otp_rollout_relink``, a Mix or relx release runs a later patch of its OTP
    without being rebuilt. ``otp_rollout_relink=undo`` takes that back, and ``otp_rollout_relink_trust`` names releases
    whose OTP need not be compared. A refusal has the new code ``cannot_relink``.
breaking_changes:
  - >-
    audit and patch playbooks - if the unit in ``otp_rollout_service`` is stopped or down, and would start a release with
    its own OTP, that OTP now counts as active and can fail the host. Rebuild or relink the release, or unset the variable
    for a service that is gone.
minor_changes:
  - otp_info - it returns ``relinks``, and ``relinked`` for each runtime. The audit's JSON has both.
  - examples - ``release-with-runtime.yml`` deploys a release that has no ERTS together with its OTP, with a way back for both.
