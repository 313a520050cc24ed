---
namespace: erlmcp
name: beam
version: 2.0.0
readme: README.md
authors:
  - The erlmcp.beam maintainers
description: Install an exact, verified Erlang/OTP on a fleet, lock it, audit it, and patch it one host at a time.
license:
  - GPL-3.0-or-later
tags: [application, linux, security, tools, erlang, elixir, rabbitmq]
# Galaxy demands an address. The domain .invalid is reserved, and says that there is no public one yet.
repository: https://unpublished.invalid/erlmcp.beam
dependencies: {}
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - benchmarks
  - collections
  - molecule
  - pyproject.toml
  - requirements-dev.txt
  - tests
  - tools
