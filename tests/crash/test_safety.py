"""A crash test changes only its own hosts, and its report shows no secret."""

import pytest

from .test_comparison import CRASH_TEST
from .test_orchestrator import failure
from .test_playbooks import NOTHING, write


def test_a_playbook_with_no_image_does_not_run_on_the_controller(play, directory):
    write(directory / "site.yml", {"raw": f"touch {directory}/ran"})
    variables = {"crash_test_run": "site.yml", "crash_test_artifacts": "kept"}
    assert "crash_test_local=true" in play.fails(CRASH_TEST, vars=variables).output
    assert not (directory / "ran").exists()


@pytest.mark.slow
@pytest.mark.compat
@pytest.mark.parametrize("way", [{"delegate_to": "localhost"}, {"vars": {"ansible_connection": "local"}}], ids=str)
def test_with_remote_hosts_a_task_does_not_run_on_the_controller(planted, directory, way):
    """Nothing listens on the host's port, so only the step after the run ever tries it."""
    (directory / "hosts.ini").write_text("far ansible_host=127.0.0.1 ansible_port=9\n")
    reset = write(directory / "reset.yml", {"raw": f"touch {directory}/reset"}, hosts="localhost")
    site = write(directory / "site.yml", {"raw": f"touch {directory}/ran", **way})
    assert "crash_test_local=true" in failure(planted(inventory=directory / "hosts.ini", reset=reset).run(site), None)
    assert (directory / "reset").exists() and not (directory / "ran").exists()


@pytest.mark.slow
@pytest.mark.measured
def test_a_verify_step_reaches_no_other_machine_by_any_connection(planted, directory, on_balancer):
    text = failure(
        planted(sample=1).run(write(directory / "site.yml", NOTHING)), write(directory / "verify.yml", on_balancer)
    )
    assert "balancer, which is not a host of the crash test" in text and not (directory / "ran").exists()


@pytest.mark.slow
def test_with_remote_hosts_a_task_reaches_no_machine_outside_the_inventory(planted, directory, on_balancer):
    (directory / "hosts.ini").write_text("far ansible_host=127.0.0.1 ansible_port=9\n")
    reset = write(directory / "reset.yml", {"raw": "true"}, hosts="localhost")
    sweep = planted(inventory=directory / "hosts.ini", reset=reset).run(write(directory / "site.yml", on_balancer))
    assert (
        "balancer, which is not a host of the crash test" in failure(sweep, None) and not (directory / "ran").exists()
    )


@pytest.fixture
def on_balancer(directory):
    """A task for another machine, by a connection that is not SSH."""
    (directory / "connection_plugins").mkdir()
    (directory / "connection_plugins/appliance.py").write_text(
        "from ansible.plugins.connection.local import DOCUMENTATION, Connection as Local\n"
        "class Connection(Local):\n    transport = 'appliance'\n"
    )
    return {"raw": f"touch {directory}/ran", "delegate_to": "balancer", "vars": {"ansible_connection": "appliance"}}


@pytest.mark.compat
def test_the_report_and_the_junit_file_show_no_secret(play, directory):
    message = "{{ db_password }} {{ api.token }} {{ dsn }} {{ '.' * 235 }} {{ db_password }}"
    write(directory / "site.yml", {"fail": {"msg": message}})
    given = [
        *("-e", "crash_test_run=site.yml db_password=hush-one crash_test_local=true"),
        '-e{"api": {"token": "hush\\"two"}}',
        "--extra-vars=dsn=postgres://app:hush-three@db/shop webhook=hush-four",
    ]
    output = play.fails(
        CRASH_TEST, *given, vars={"crash_test_junit": "junit.xml", "crash_test_artifacts": "kept"}
    ).output
    for text in (output, (directory / "junit.xml").read_text()):
        assert "hush" not in text and "******** ******** postgres://app:********@db/shop" in text
        assert "-e 'crash_test_run=site.yml db_password=******** crash_test_local=true'" in text
