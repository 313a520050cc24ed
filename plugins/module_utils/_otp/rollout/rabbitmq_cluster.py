"""The commands of the preset `rabbitmq` that look at the whole cluster: its members, partitions and mirrors."""

from __future__ import annotations

import shlex
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code
from ..._core.versions import numbers
from .rabbitmq import Tool, critical_queues, json_in, names_of

_STATUS = ("rabbitmqctl", "cluster_status", "--formatter", "json")
_MIRROR_CHECK = ("rabbitmq-queues", "check_if_node_is_mirror_sync_critical", "--formatter", "json")
_DRAINED = "marked for maintenance"
_WITHOUT_MIRRORS_FROM = 4  # This major of RabbitMQ removed mirrored queues.


class ClusterStatus(t.NamedTuple):
    """The cluster as one node sees it."""

    members: set[str]
    running: set[str]
    drained: set[str]
    partitions: t.Mapping[str, t.Sequence[str]]  # for each node, those from which it has been cut off
    may_have_mirrors: bool

    @classmethod
    def read(cls, seconds: float) -> ClusterStatus:
        output = Tool(_STATUS).run("check", seconds)
        status = json_in(output)
        if not isinstance(status, dict) or not {"disk_nodes", "running_nodes", "partitions"} <= status.keys():
            raise BeamError(Code.COMMAND_FAILED, "rabbitmqctl cluster_status does not list the nodes.", output=output)
        versions = [str(node.get("rabbitmq_version") or 0) for node in status.get("versions", {}).values()]
        return cls(
            members={*status["disk_nodes"], *status.get("ram_nodes", ())},
            running=set(status["running_nodes"]),
            drained={node for node, state in status.get("maintenance_status", {}).items() if _DRAINED in state},
            partitions={node: others for node, others in status["partitions"].items() if others},
            may_have_mirrors=numbers(min(versions, key=numbers, default="0"))[0] < _WITHOUT_MIRRORS_FROM,
        )


@dataclass(frozen=True)
class Members(Tool):
    """Fails while the cluster is partitioned or a member is out of service. No quorum check sees that for Mnesia.

    The error's detail `alone` says that this node sees none of the others.
    """

    words: t.Sequence[str] = _STATUS
    max_down: int = 0
    with_mirrors: bool = False  # Also fail while this node has the only full copy of a mirrored queue.

    def run(self, purpose: str, seconds: float) -> str:
        cluster = ClusterStatus.read(seconds)
        if cluster.partitions:
            cut = "; ".join(f"{node} from {', '.join(others)}" for node, others in sorted(cluster.partitions.items()))
            remedy = "Decide which side to trust, and restart the nodes of the other. Then run again."
            raise BeamError(Code.COMMAND_FAILED, f"The cluster is partitioned: {cut}.", remedy)
        out = sorted((cluster.members - cluster.running) | cluster.drained)
        if len(out) > self.max_down:
            raise BeamError(
                Code.COMMAND_FAILED,
                f"These members of the cluster are down or drained: {', '.join(out)}.",
                "Start or revive them, or remove one for good with `rabbitmqctl forget_cluster_node`. If the cluster "
                "can do without them, raise otp_rollout_max_unreachable.",
                alone=len(cluster.running) == 1 < len(cluster.members),
            )
        if self.with_mirrors and cluster.may_have_mirrors and (queues := critical_queues(Tool(_MIRROR_CHECK), seconds)):
            sync = shlex.join(["rabbitmqctl", "sync_queue", "--vhost", queues[0]["virtual_host"], queues[0]["name"]])
            raise BeamError(
                Code.COMMAND_FAILED,
                f"These have no synchronised mirror, and could lose their messages with this node: {names_of(queues)}.",
                f"Synchronise each, as with `{sync}`, and run again. To have RabbitMQ do that by itself, set "
                "ha-sync-mode: automatic in their policy.",
            )
        return ""


@dataclass(frozen=True)
class Rebalance(Tool):
    """Spreads the queues' leaders, which draining has moved, over the nodes again.

    Mirrored queues stay where they are: RabbitMQ would move one to a mirror that is not synchronised.
    """

    words: t.Sequence[str] = ("rabbitmq-queues", "--quiet", "rebalance", "quorum")

    def run(self, purpose: str, seconds: float) -> str:
        words = self.words if ClusterStatus.read(seconds).may_have_mirrors else [*self.words[:-1], "all"]
        return Tool(words).run(purpose, seconds)
