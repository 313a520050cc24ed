---
galaxy_info:
  author: The erlmcp.beam maintainers
  description: Install an exact, verified Erlang/OTP.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
allow_duplicates: true
