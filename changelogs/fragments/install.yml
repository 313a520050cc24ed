---
bugfixes:
  - >-
    patch - an address in ``otp_source_url`` without ``{version}`` is no longer fetched for a fix. It serves another
    version, so the fix failed although a later address was a mirror that had it.
