---
galaxy_info:
  author: The erlmcp.beam maintainers
  description: Roll a new Erlang/OTP through a running service, one host at a time.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
allow_duplicates: true
