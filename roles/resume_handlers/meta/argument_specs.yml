---
argument_specs:
  main:
    short_description: Run the handlers that an interrupted run still owes
    description: It has no variables. Put it last in each play, and enable the callback C(erlmcp.beam.durable_handlers).
    author: The erlmcp.beam maintainers
    version_added: 1.1.0
    options: {}
