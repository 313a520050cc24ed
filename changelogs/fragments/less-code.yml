minor_changes:
  - otp_build - no longer precompile the emulator's headers. They saved about 3% of a compile, and depended on the exact
    text of OTP's makefiles. The machine code is the same.
