# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: documentation of the build options."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  build_flags:
    description:
      - Flags for OTP's C(configure). They replace the default. An item may hold several, separated by spaces.
      - C(--without-APPLICATION) is the same as naming it in O(build_skip).
      - C(--with-wx), C(--with-odbc) and C(--with-javac) make the build fail where that application cannot be built.
    type: list
    elements: str
    default: [--without-javac, --without-odbc, --without-wx]
  build_skip:
    description:
      - Applications to leave out. Those that depend on them are left out too.
      - An unknown or essential application is refused.
    type: list
    elements: str
    default: []
  build_profile:
    description:
      - V(server) leaves out the graphical, telecom, FTP, test and analysis applications, and builds sooner.
    type: str
    choices: [full, server]
    default: full
  build_openssl:
    description:
      - The prefix, on the host, of an OpenSSL to use in place of the system's. It must stay there.
    type: path
  build_env:
    description:
      - Variables for the build, such as C(CC), C(CXX), C(CFLAGS) and C(LDFLAGS).
      - Of the host's own environment, only C(PATH) reaches the build.
      - They are recorded with the install, so put no secret here.
    type: dict
    default: {}
  build_debug_symbols:
    description:
      - Compile the emulator and the native libraries with C(-g).
    type: bool
    default: false
  build_emulators:
    description:
      - Emulators to build beside the normal one. Start one with C(erl -emu_type lcnt).
    type: list
    elements: str
    choices: [debug, lcnt]
    default: []
  build_docs:
    description:
      - Build and install the documentation chunks that the shell's C(h/1) and editors read.
    type: bool
    default: false
  build_plt:
    description:
      - Build a Dialyzer PLT of the core applications, as C(lib/erlang/dialyzer/otp.plt) in the install.
    type: bool
    default: false
"""
