#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _otp_rollout_host
short_description: One host's part in a rollout (private)
version_added: 1.1.0
author: The erlmcp.beam maintainers (!UNKNOWN)
description:
  - Private to the role C(erlmcp.beam.otp_rollout), which orders the hosts. It may change in any release.
extends_documentation_fragment:
  - erlmcp.beam._otp
  - erlmcp.beam._otp.shells
options:
  home:
    description: The directory that holds the installs.
    type: path
  step:
    description: What to do.
    type: str
    required: true
    choices:
      inspect: Refuse a service that a rollout cannot upgrade.
      plan: Say what the host needs, and refuse a version that it must not get.
      claim: Stop older rollouts, and say whether one has been interrupted here.
      finish: Finish what an earlier run began. This is a detached job.
      roll: Upgrade the host. This is a detached job.
      confirm: Fail unless the service is still healthy, with the VMs in O(pids).
      roll_back: Go back to O(previous), because of O(cause). This is a detached job.
      conclude: Run what the preset has for the end of a rollout.
      check: Fail if the service has died or is unhealthy.
      read: Only say what runs.
  request:
    description: A name for this step of this run. A repeated call with it attaches, and starts no second job.
    type: str
  job:
    description: The job whose result is wanted.
    type: str
  wait:
    description: For how many seconds to wait for the job. By default there is no limit.
    type: float
  max_down:
    description: As C(otp_rollout_max_unreachable).
    type: int
    default: 0
  version:
    description: The exact version to roll out.
    type: str
  tree:
    description: Its tree, if it is installed.
    type: str
  previous:
    description: The tree that the host ran before this rollout.
    type: str
  cause:
    description: Why it goes back.
    type: str
  pids:
    description: The service's VMs, as last seen.
    type: list
    elements: int
    default: []
  must_stay:
    description: As RV(must_stay).
    type: dict
  claim:
    description: The rollout's number. A newer rollout has a higher one.
    type: int
  provide_packages:
    description: As C(otp_provide_packages).
    type: bool
  allow_incompatible:
    description: As C(otp_rollout_allow_incompatible).
    type: bool
    default: false
  allow_downgrade:
    description: As C(otp_allow_downgrade).
    type: bool
    default: false
  defaulted:
    description: As in M(erlmcp.beam.otp_attempt).
    type: list
    elements: str
    default: []
  locked:
    description: As in M(erlmcp.beam.otp_attempt).
    type: bool
  activate_after:
    description: As in M(erlmcp.beam.otp_attempt).
    type: list
    elements: str
    choices: [elixir, rebar3, rollout]
    default: []
  adopt:
    description: As C(otp_rollout_adopt).
    type: bool
    default: false
  pause:
    description: For how many seconds more the service must be seen to stay healthy.
    type: float
    default: 0
  preset:
    description: As C(otp_rollout_preset).
    type: str
    choices: [rabbitmq]
  service:
    description: As C(otp_rollout_service).
    type: str
  timeout:
    description: As C(otp_rollout_timeout).
    type: float
    default: 300
  commands:
    description: The argv lists C(check), C(drain), C(restart), C(health) and C(resume).
    type: dict
"""

EXAMPLES = r"""
- name: Use the role, and not this module
  ansible.builtin.include_role:
    name: erlmcp.beam.otp_rollout
"""

RETURN = r"""
host:
  description: What is C(active) and C(running) on the host, whether it is C(interrupted), and its newest C(claim).
  returned: unless the service cannot be found
  type: dict
need:
  description: One of nothing, switch, restart, finish.
  returned: for plan
  type: str
packages:
  description: The distribution's packages that an adoption removes.
  returned: for plan
  type: list
  elements: str
stops_too:
  description: The other units that an adoption stops, and starts again.
  returned: for plan
  type: list
  elements: str
running:
  description: Whether the job is still running. The result then has only its C(job) and its C(progress).
  returned: until a job has ended
  type: bool
settled_on:
  description: The active tree, if the service runs that.
  returned: for inspect
  type: str
is_active:
  description: Whether C(current) is the tree that is being rolled out.
  returned: for plan
  type: bool
previous:
  description: The tree that the host ran before.
  returned: once it is upgraded
  type: str
must_stay:
  description: The VMs and the ports that the service must keep.
  returned: once it is upgraded, if there is no health command
  type: dict
runs:
  description: The tree that all the service's VMs run, if there is one.
  returned: for finish and roll
  type: str
outcome:
  description: How far the host has come.
  returned: for finish and roll
  type: str
"""

import contextlib
import os
import typing as t

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._core.errors import BeamError, explain
from ..module_utils._core.intent import Consent
from ..module_utils._core.rollout_record import Footprint, tree_named
from ..module_utils._core.system_links import LinkDirectories
from ..module_utils._core.tree import Tree, placeholder
from ..module_utils._host.arguments import OptionType, Params, pick
from ..module_utils._host.change import Result
from ..module_utils._host.home import Home
from ..module_utils._module import HOME, run_as_caller, secured
from ..module_utils._otp.model.request import DIRECTORY_OPTIONS
from ..module_utils._otp.rollout import planning
from ..module_utils._otp.rollout.adoption import Adoption, find_adoption
from ..module_utils._otp.rollout.confirming import Confirmation
from ..module_utils._otp.rollout.host import RolloutHost
from ..module_utils._otp.rollout.procedure import HostOutcome, Procedure
from ..module_utils._otp.rollout.recipe import PRESETS, ServiceRecipe
from ..module_utils._otp.rollout.service import Service
from ..module_utils._otp.rollout.turn_job import TURN_STEPS, TurnJob
from ..module_utils._otp.upkeep.host import CONSENT_OPTIONS, LINK_OPTIONS, PROVIDE_OPTIONS, Host

_STEPS = ["inspect", "plan", "claim", *TURN_STEPS, "confirm", "conclude", "check", "read"]


def _claim(host: RolloutHost, claim: int) -> Result:
    if host.home.run_dir.is_dir() and not host.host.check_mode:  # A host with no install has nothing to take down.
        host.write(lambda journal: journal.claim(claim))
    return {"interrupted": host.progress is not None}


def _inspect(host: RolloutHost, service: Service, adoption: Adoption | None) -> Result:
    if host.progress:  # It may be down, and its turn must be finished whatever else is amiss.
        service.refuse_missing_programs()
        return {"settled_on": None}
    host.warnings += service.refuse_unfit()
    if adoption:
        adoption.refuse_unfit()
    planning.refuse_restarting_handlers(host)
    return {"settled_on": None if adoption else planning.settled_on(host, service)}


def _plan(host: RolloutHost, service: Service, target: Tree, adoption: Adoption | None) -> Result:
    copied = adoption is not None and adoption.keep_way_back()
    need = planning.plan(host, adoption.seen_service() if adoption else service, target, adoption)
    return {
        "need": need.value,
        "is_active": host.current == target,
        "packages": adoption.packages if adoption else [],
        "stops_too": adoption.stops_too() if adoption else [],
        "changed": copied,
    }


def _conclude(host: RolloutHost, service: Service) -> Result:
    for command in service.recipe.conclude:
        try:
            command.run("last", service.recipe.timeout)
        except BeamError as error:  # Every host is upgraded and healthy.
            host.warnings.append(f"{error.cause} Run `{' '.join(command.argv)}` yourself.")
    return {}


def _take_turn(procedure: Procedure, params: Params) -> Result:
    home, claim = procedure.host.home, params["claim"]
    if params["step"] == "roll_back":
        outcome = procedure.roll_back(tree_named(home, params["previous"]), params["cause"], claim)
    else:
        outcome = procedure.finish() if params["step"] == "finish" else procedure.roll(claim)
    trees = set(procedure.service.trees())
    return {
        "outcome": outcome.value,
        "changed": outcome is not HostOutcome.UNCHANGED,
        "previous": procedure.way_back and procedure.way_back.path.name,
        "must_stay": procedure.must_stay and procedure.must_stay._asdict(),
        "runs": trees.pop().path.name if len(trees) == 1 else None,
    }


def _step(host: RolloutHost, service: Service, job: TurnJob, params: Params) -> Result:
    step = params["step"]
    if step == "read":
        return {}
    if step == "check":
        service.refuse_down()
        return {}
    if step == "conclude":
        return _conclude(host, service)
    adoption = find_adoption(host, service, params["adopt"]) if step not in ("confirm", "roll_back") else None
    if adoption:
        service = adoption.seen_service()
    if step == "inspect":
        return _inspect(host, service, adoption)
    if params["version"]:
        target = tree_named(host.home, params["tree"] or placeholder(params["version"]))
    elif progress := host.progress:
        target = progress.target
    else:
        return {"outcome": HostOutcome.UNCHANGED.value, "runs": None}  # The turn has ended meanwhile.
    if step == "plan" or host.host.check_mode:
        return _plan(host, service, target, adoption)
    if step == "confirm":
        must_stay = Footprint(**params["must_stay"]) if params["must_stay"] else None
        Confirmation(host, service, target, params["pids"], must_stay, params["claim"]).run(params["pause"])
        return {}
    return _take_turn(Procedure(host, service, target, job, adoption), params)


def _act(module: AnsibleModule, home: Home, commands: t.Mapping[str, list[str]]) -> Result:
    params = module.params
    whole = Host(secured(module, home), module.check_mode, pick(LinkDirectories, params))
    host = RolloutHost(whole, pick(Consent, params), params["provide_packages"])
    if params["step"] == "claim":
        return _claim(host, params["claim"])
    recipe = ServiceRecipe.of(params["preset"], params["service"], params["timeout"], commands, params["max_down"])
    job = TurnJob(host.home, params["request"] or os.urandom(8).hex())
    if params["step"] in TURN_STEPS and not module.check_mode:
        return job.poll(lambda: _described(host, recipe, job, params), params["job"], params["wait"])
    return _described(host, recipe, job, params)


def _described(host: RolloutHost, recipe: ServiceRecipe, job: TurnJob, params: Params) -> Result:
    """Carry out the step, and add what the host runs afterwards to its result or its error."""
    service = Service.find(host.home, recipe)
    try:
        result = _step(host, service, job, params)
    except (BeamError, OSError) as caught:
        error = explain(caught)
        host.log_output(error)
        error.details["warnings"] = host.warnings
        with contextlib.suppress(BeamError, OSError):
            error.details["host"] = planning.describe(host, service)
        raise error from None
    return {**result, "host": planning.describe(host, service), "warnings": host.warnings}


def main() -> None:
    commands: dict[str, list[str]] = {}

    def hide(given: t.Mapping[str, list[str]]) -> dict[str, str]:
        """Ansible logs a module's parameters, and a command may hold a cookie."""
        commands.update(given)
        return dict.fromkeys(given, "hidden")

    module = AnsibleModule(
        argument_spec={
            **HOME,
            **DIRECTORY_OPTIONS,
            **LINK_OPTIONS,
            **PROVIDE_OPTIONS,
            **CONSENT_OPTIONS,
            "step": {"type": "str", "required": True, "choices": _STEPS},
            "request": {"type": "str"},
            "job": {"type": "str"},
            "wait": {"type": "float"},
            "max_down": {"type": "int", "default": 0},
            "previous": {"type": "str"},
            "cause": {"type": "str"},
            "pids": {"type": "list", "elements": "int", "default": []},
            "must_stay": {"type": "dict"},
            "version": {"type": "str"},
            "tree": {"type": "str"},
            "claim": {"type": "int"},
            "adopt": {"type": "bool", "default": False},
            "pause": {"type": "float", "default": 0},
            "preset": {"type": "str", "choices": list(PRESETS)},
            "service": {"type": "str"},
            "timeout": {"type": "float", "default": 300},
            "commands": {"type": OptionType("dict", hide)},
        },
        supports_check_mode=True,
    )
    run_as_caller(module, lambda home: _act(module, home, commands))


if __name__ == "__main__":
    main()
