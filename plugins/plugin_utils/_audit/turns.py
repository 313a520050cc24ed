"""What `status` and `audit` say of a host whose turn in a rollout is unfinished.

The service of such a host may be drained or stopped, whatever its runtime is, so both playbooks fail it.
"""

from __future__ import annotations

import os
import typing as t

from ...module_utils._core.rollout_record import Phase
from ...module_utils._core.tree import Name

_SAME_RUN = "the same rollout, site.yml or erlmcp.beam.patch again, with the same variables"


class UnfinishedTurn(t.NamedTuple):
    version: str  # The OTP that the rollout was moving the host to.
    phase: Phase
    under_way: bool | None  # Whether the host is still working on it. None if the user who read the host cannot tell.

    @classmethod
    def parse(cls, rollout: t.Mapping[str, t.Any]) -> UnfinishedTurn | None:
        """Read the `rollout` that otp_info returns. None means that no turn is unfinished."""
        if not rollout.get("interrupted"):
            return None
        version = Name.parse(os.path.basename(rollout["interrupted"])).version
        return cls(version, Phase(rollout["phase"]), rollout["under_way"])

    def as_json(self) -> dict[str, object]:
        return {**self._asdict(), "phase": self.phase.value}

    @property
    def summary(self) -> str:
        """A few words for a table."""
        return f"{self._step} {'under way' if self.under_way else 'unfinished'}"

    @property
    def advice(self) -> str:
        """What happened, and what to run."""
        if self.under_way:
            return f"The host is still working on its {self._step}. Wait, then run this again."
        if self.under_way is None:
            return (
                f"The {self._step} has not finished, so the service may be drained or down. Run this with -b to see "
                f"whether the host is still working on it. If it is not, run {_SAME_RUN}."
            )
        ended = "failed or was interrupted" if self.phase is Phase.ROLLING_BACK else "was interrupted"
        return f"The {self._step} {ended}, so the service may be drained or down. To finish it, run {_SAME_RUN}."

    @property
    def _step(self) -> str:
        return f"{'rollback from' if self.phase is Phase.ROLLING_BACK else 'rollout to'} OTP {self.version}"
