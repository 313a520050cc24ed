minor_changes:
  - otp_build - no longer precompile the emulator's headers. They saved about 3% of a compile, and depended on the exact
    text of OTP's makefiles. The machine code is the same.
  - otp_provide_packages - on Debian and Ubuntu, the host's own ``apt-cache`` now says which packages a switch or a
    removal would break. A dependency that was unmet already is not counted.
