"""What works when a module is called directly must also work through Ansible."""

import pytest

from ..support import COLLECTIONS, HOST_PYTHON
from ..support.machine import pip_packages
from ..support.otp import running_version, stub_source


def tasks(home, *steps):
    return [{"module_defaults": {"group/erlmcp.beam.beam": {"home": home}}, "tasks": list(steps)}]


@pytest.mark.compat
def test_a_tool_that_is_not_awaited_or_is_stopped_is_no_failure(play, home):
    tool = {"session": "a", "name": "t"}
    steps = [
        {"erlmcp.beam.session_backend": {"id": "a"}},
        {"erlmcp.beam.session_tool": {**tool, "argv": ["sleep", "60"]}, "register": "started"},
        {"erlmcp.beam.session_tool": {**tool, "state": "stopped"}, "register": "stopped"},
        {
            "assert": {
                "that": ["started is changed", "started.pid > 1", "started.ref | length > 0", "stopped.rc == -15"]
            }
        },
    ]
    play(tasks(home, *steps))


@pytest.mark.compat
def test_a_urls_query_is_not_masked_in_paths(role, https, source, home):
    https.routes["/otp"] = source.path
    role(source.vars(otp_source_url=f"{https.url}/otp?download", otp_ca_path=https.ca))
    assert running_version(home / "current") == "25.2.3"


@pytest.mark.compat
def test_a_404_shows_the_url_less_its_secrets(play, https, home):
    secret = https.url.replace("://", "://user:hunter2secret@") + "/two/OTP-25.2.3.tar.gz?token=opensesame"
    fetch = {"version": "25.2.3", "url": [f"{https.url}/one", secret], "ca_path": https.ca}
    output = play.fails(tasks(home, {"erlmcp.beam.otp_fetch": "{{ given }}"}), "-vvv", vars={"given": fetch}).output
    for shown in ("********", "********/OTP-25.2.3.tar.gz"):
        assert f"{https.url}/{shown} answered HTTP 404" in output
    assert "hunter2secret" not in output and "opensesame" not in output


@pytest.mark.slow
def test_the_role_works_under_mitogen(play, modules, source, home, directory):
    mitogen = pip_packages("mitogen") / "ansible_mitogen/plugins/strategy"
    modules("notification_handler", name="h", events=["otp.activated"], argv=["touch", directory / "told"], wait=True)
    plays = [{"strategy": "mitogen_linear", "roles": ["erlmcp.beam.otp"]}]
    variables = source.vars(otp_home=home, ansible_python_interpreter=HOST_PYTHON)
    run = play.start(plays, vars=variables, env={"ANSIBLE_STRATEGY_PLUGINS": mitogen})
    output = run.communicate(timeout=240)[0]
    assert run.returncode == 0, output
    assert running_version(home / "current") == "25.2.3" and (directory / "told").exists()


def test_a_range_needs_only_ansible_core_on_the_controller(role, https, directory):
    (directory / "without/requests").mkdir(parents=True)
    (directory / "without/requests/__init__.py").write_text("raise ImportError")
    https.routes["/table"] = b"OTP-28.1 : erts-16.1 # :\nOTP-28.0 : erts-16.0 # :\n"
    variables = {"otp_version": "28", "otp_index_url": f"{https.url}/table", "otp_ca_path": https.ca}
    env = {"PYTHONPATH": f"{directory}/without:{COLLECTIONS}"}
    assert ", not 28.1." in role.fails({**variables, "otp_methods": ["package"]}, "--check", env=env).output


def test_a_build_runs_under_async(play, home, directory):
    build = {"version": "25.2.3", "src": stub_source(directory).path}
    background = {"async": 300, "poll": 1, "vars": {"ansible_async_dir": directory / "async"}}
    publish = {"erlmcp.beam.otp_artifact": {"version": "25.2.3"}, **background}
    played = play.fails(tasks(home, {"erlmcp.beam.otp_build": build, **background}, publish))
    assert running_version(home / "otp-25.2.3") == "25.2.3" and "Remove async" in played.output


@pytest.mark.slow
def test_starting_after_the_roles_check_still_installs(role, source, home):
    role(source.vars(), "--start-at-task", "Install, switch or remove")
    assert running_version(home / "current") == "25.2.3"
