---
# The verified tree of this round, from a ready build or from the compile. Empty if the host needs another round.
__otp_tree: "{{ __otp_plan.tree or __otp_built.tree | default('', true) }}"
