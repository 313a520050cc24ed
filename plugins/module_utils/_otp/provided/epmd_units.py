"""epmd.service and epmd.socket, which Debian's erlang-base ships, and which other packages' units require.

Nothing enables them, so they start only when a unit asks for them.
"""

from __future__ import annotations

import typing as t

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


# It sorts after the user's drop-ins, which would make systemd take the port.
_LEAVE_THE_PORT = "epmd.socket.d/zz-erlmcp.conf"
_UNUSED = "ListenStream=/run/epmd.unused\nSocketMode=0600"
_EVERY_ADDRESS = ("::", "0.0.0.0")


def units(spec: PackageSpec) -> dict[str, str]:
    """The text of each unit and drop-in, by its name."""
    if "epmd" not in spec.programs or spec.inherited.without_units:
        return {}
    inherited = spec.inherited
    if spec.socket_activation:
        listen = "\n".join(inherited.epmd_socket or ["ListenStream=4369", "BindIPv6Only=both"])
        return {
            "epmd.service": _SERVICE.format(command="/usr/bin/epmd -systemd"),
            "epmd.socket": _SOCKET.format(wants="", listen=listen),
        }
    # This epmd cannot take a socket from systemd, and opens the port itself. The socket unit only starts it, and
    # listens on a file that nobody uses, since it must listen on something.
    wants = "Wants=epmd.service\n"
    texts = {
        "epmd.service": _SERVICE.format(command="\n".join(["/usr/bin/epmd", *_settings_for(inherited.epmd_addresses)])),
        "epmd.socket": _SOCKET.format(wants=wants, listen=_UNUSED),
    }
    if inherited.epmd_addresses:
        texts[_LEAVE_THE_PORT] = f"[Unit]\n{wants}[Socket]\nListenStream=\n{_UNUSED}\n"
    return texts


def restricted(addresses: t.Sequence[str]) -> list[str]:
    """The addresses without their ports. Empty if one of them stands for all."""
    hosts = [address.rpartition(":")[0].strip("[]") for address in addresses]
    return [] if set(hosts) & set(_EVERY_ADDRESS) else hosts


def _settings_for(addresses: t.Sequence[str]) -> list[str]:
    """The lines of epmd.service that make it listen where the socket unit did. epmd adds loopback."""
    if not addresses:
        return []
    lines = [f"Environment=ERL_EPMD_PORT={addresses[0].rpartition(':')[2]}"]
    if hosts := restricted(addresses):
        lines.append(f"Environment=ERL_EPMD_ADDRESS={','.join(hosts)}")
    elif not any(address.startswith("[") for address in addresses):
        lines.append("IPAddressDeny=::/0")  # With RestrictAddressFamilies it would not start in a container.
    return lines
