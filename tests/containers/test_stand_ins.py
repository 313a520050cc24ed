"""Docker SDKs and images that differ from the usual ones."""

import socket
import threading

import pytest

from ..support import COLLECTIONS
from ..support.machine import pip_packages
from ..support.otp import running_version, stub_source


@pytest.mark.slow
def test_docker_host_counts_with_an_sdk_before_7(modules, directory):
    sdk = pip_packages("docker==5.0.3", "requests<2.29", "urllib3<2")
    with socket.socket(socket.AF_UNIX) as ours:
        ours.bind(str(directory / "named"))
        ours.listen()
        reached = threading.Event()
        threading.Thread(target=lambda: (ours.accept()[0].close(), reached.set()), daemon=True).start()
        env = {"PYTHONPATH": f"{sdk}:{COLLECTIONS}", "DOCKER_HOST": f"unix://{directory}/another"}
        image = {"build_image": "x", "docker_host": f"unix://{directory}/named"}
        assert (
            modules.fails("otp_build", version="25.2.3", state="checked", **image, _env=env)["error"] == "missing_tools"
        )
        assert reached.wait(5)


@pytest.mark.slow
def test_an_image_may_have_closed_directories_above_the_home(engine, modules, directory):
    closing = engine.client.containers.create(
        "localhost/bookworm", ["mkdir", "-p", "-m", "750", str(directory)], network_mode="none"
    )
    closing.start()
    closing.wait()
    closing.commit("localhost/closed", "latest")
    closing.remove()
    image = {"build_image": "localhost/closed", "docker_host": engine.url}
    built = modules("otp_build", version="25.2.3", src=stub_source(directory).path, **image)
    assert running_version(built["path"]) == "25.2.3"
