"""epmd.service and epmd.socket, which Debian's erlang-base ships, and which other packages' units require.

Nothing enables them, so they start only when a unit asks for them.
"""

from __future__ import annotations

from .spec import PackageSpec

DIRECTORY = "usr/lib/systemd/system"

_SERVICE = """\
[Unit]
Description=Erlang port mapper
After=network.target
Requires=epmd.socket

[Service]
ExecStart={command}
User=daemon
NoNewPrivileges=yes

[Install]
Also=epmd.socket
WantedBy=multi-user.target
"""
_SOCKET = """\
[Unit]
Description=Socket of the Erlang port mapper
{wants}
[Socket]
{listen}

[Install]
WantedBy=sockets.target
"""


def units(spec: PackageSpec) -> dict[str, str]:
    """The text of each unit, by its name."""
    if "epmd" not in spec.programs:
        return {}
    if spec.socket_activation:
        service = _SERVICE.format(command="/usr/bin/epmd -systemd")
        socket = _SOCKET.format(wants="", listen="ListenStream=4369\nBindIPv6Only=both")
    else:
        # This epmd cannot take a socket from systemd, and opens the port itself. The socket unit only starts it, and
        # listens on a file that nobody uses, since it must listen on something.
        service = _SERVICE.format(command="/usr/bin/epmd")
        socket = _SOCKET.format(wants="Wants=epmd.service\n", listen="ListenStream=/run/epmd.unused\nSocketMode=0600")
    return {"epmd.service": service, "epmd.socket": socket}
