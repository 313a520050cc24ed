# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the options that choose a session store."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  backend:
    description:
      - Where the records are kept. Every call about a session must name the same store.
      - V(disk) survives reboots and power cuts. V(memory) is lost at a reboot. V(redis) can be shared by a fleet.
    type: str
    choices: [memory, disk, redis]
    default: disk
  redis_url:
    description:
      - The Redis or Valkey server, as V(redis://host:6379/0), V(rediss://host:6379/0) for TLS, or V(unix:///path).
      - The host knows a store by this text and O(redis_prefix), so always spell it the same way.
    type: str
  redis_username:
    description: The ACL user, if not the default one.
    type: str
  redis_password:
    description: The password.
    type: str
  redis_prefix:
    description: What the names of the store's keys begin with.
    type: str
    default: erlmcp
  redis_ca_path:
    description: A CA file on the host to trust as well. The server's certificate and name are always verified.
    type: path
  redis_client_cert:
    description: A certificate on the host, for a server that asks clients for one.
    type: path
  redis_client_key:
    description: The key of O(redis_client_cert), if that file lacks it.
    type: path
requirements:
  - redis >= 4.3, the Python package, for O(backend=redis)
"""
