---
namespace: erlmcp
name: beam
version: 2.0.0
readme: README.md
authors:
  - The erlmcp.beam maintainers
description: Exact, verified Erlang/OTP on every host of a fleet, with sessions, notifications and crash tests.
license:
  - GPL-3.0-or-later
tags: [application, linux, tools, erlang, elixir, rabbitmq]
repository: https://github.com/erlmcp/beam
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
