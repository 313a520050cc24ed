"""Confirming that a host which has had its turn is still healthy."""

from __future__ import annotations

import time
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code
from ..._core.rollout_record import Footprint
from ..._core.tree import Tree
from . import commands
from .host import RolloutHost
from .journal import RolloutJournal
from .service import Service

_WATCH_INTERVAL = 3  # seconds between two looks during otp_rollout_pause


@dataclass(frozen=True)
class Confirmation:
    host: RolloutHost
    service: Service
    target: Tree
    pids: t.Collection[int]  # the VMs that this rollout last saw
    must_stay: Footprint | None
    claim: int | None

    def run(self, pause: float) -> None:
        """Raise unless the service is as this rollout last saw it, and stays so for `pause` seconds.

        The error's detail `died` says that the new runtime may be to blame.
        """
        service, deadline = self.service, time.monotonic() + pause
        self._confirm_vms()
        commands.until_it_passes(service.check_health, service.recipe.timeout)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _WATCH_INTERVAL))
            self._confirm_vms()
            try:
                service.check_health(service.recipe.timeout)
            except BeamError as error:
                cause = f"{service.name} did not stay healthy for otp_rollout_pause. {error.cause}"
                raise BeamError(Code.UNHEALTHY, cause, "Read its log.", **error.details, died=True) from None

    def _confirm_vms(self) -> None:
        service, version = self.service, self.target.version
        RolloutJournal(self.host.home).refuse_superseded(self.claim)
        self.host.refuse_moved(self.target)
        alive = service.confirm(self.target, expected=False) & set(self.pids)
        if not alive or (not service.recipe.health and len(alive) < len(self.pids)):
            cause = f"{service.name} has died since it was found healthy on OTP {version}."
            raise BeamError(Code.UNHEALTHY, cause, "Read its log.", died=True)
        if self.must_stay and (missing := service.shortfall(self.must_stay)):
            cause = f"{service.name} was found healthy on OTP {version}, but now {missing}."
            raise BeamError(Code.UNHEALTHY, cause, "Read its log.", died=True)
