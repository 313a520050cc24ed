"""A crash test changes only its own hosts, and its report shows no secret."""

import pytest

from .test_comparison import CRASH_TEST
from .test_orchestrator import failure
from .test_playbooks import NOTHING, write


def test_a_playbook_with_no_image_does_not_run_on_the_controller(play, folder):
    write(folder / "site.yml", {"raw": f"touch {folder}/ran"})
    variables = {"crash_test_run": "site.yml", "crash_test_artifacts": "kept"}
    assert "crash_test_local=true" in play.fails(CRASH_TEST, vars=variables).output
    assert not (folder / "ran").exists()


@pytest.mark.slow
@pytest.mark.compat
@pytest.mark.parametrize("way", [{"delegate_to": "localhost"}, {"vars": {"ansible_connection": "local"}}], ids=str)
def test_with_remote_hosts_a_task_does_not_run_on_the_controller(planted, folder, way):
    """Nothing listens on the host's port, so only the step after the run ever tries it."""
    (folder / "hosts.ini").write_text("far ansible_host=127.0.0.1 ansible_port=9\n")
    reset = write(folder / "reset.yml", {"raw": f"touch {folder}/reset"}, hosts="localhost")
    site = write(folder / "site.yml", {"raw": f"touch {folder}/ran", **way})
    assert "crash_test_local=true" in failure(planted(inventory=folder / "hosts.ini", reset=reset).run(site), None)
    assert (folder / "reset").exists() and not (folder / "ran").exists()


@pytest.mark.slow
@pytest.mark.measured
def test_a_verify_step_reaches_no_other_machine_by_any_connection(planted, folder, on_balancer):
    text = failure(
        planted(sample=1).run(write(folder / "site.yml", NOTHING)), write(folder / "verify.yml", on_balancer)
    )
    assert "balancer, which is not a host of the crash test" in text and not (folder / "ran").exists()


@pytest.mark.slow
def test_with_remote_hosts_a_task_reaches_no_machine_outside_the_inventory(planted, folder, on_balancer):
    (folder / "hosts.ini").write_text("far ansible_host=127.0.0.1 ansible_port=9\n")
    reset = write(folder / "reset.yml", {"raw": "true"}, hosts="localhost")
    sweep = planted(inventory=folder / "hosts.ini", reset=reset).run(write(folder / "site.yml", on_balancer))
    assert "balancer, which is not a host of the crash test" in failure(sweep, None) and not (folder / "ran").exists()


@pytest.fixture
def on_balancer(folder):
    """A task for another machine, by a connection that is not SSH."""
    (folder / "connection_plugins").mkdir()
    (folder / "connection_plugins/appliance.py").write_text(
        "from ansible.plugins.connection.local import DOCUMENTATION, Connection as Local\n"
        "class Connection(Local):\n    transport = 'appliance'\n"
    )
    return {"raw": f"touch {folder}/ran", "delegate_to": "balancer", "vars": {"ansible_connection": "appliance"}}


@pytest.mark.compat
def test_the_report_and_the_junit_file_show_no_secret(play, folder):
    message = "{{ db_password }} {{ api.token }} {{ dsn }} {{ '.' * 235 }} {{ db_password }}"
    write(folder / "site.yml", {"fail": {"msg": message}})
    given = [
        *("-e", "crash_test_run=site.yml db_password=hush-one crash_test_local=true"),
        '-e{"api": {"token": "hush\\"two"}}',
        "--extra-vars=dsn=postgres://app:hush-three@db/shop webhook=hush-four",
    ]
    output = play.fails(
        CRASH_TEST, *given, vars={"crash_test_junit": "junit.xml", "crash_test_artifacts": "kept"}
    ).output
    for text in (output, (folder / "junit.xml").read_text()):
        assert "hush" not in text and "******** ******** postgres://app:********@db/shop" in text
        assert "-e 'crash_test_run=site.yml db_password=******** crash_test_local=true'" in text
