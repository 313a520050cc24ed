"""The cost of a crash test, against one clean run of the same role on the same kind of host."""

import re
import shutil
import tempfile
from pathlib import Path

from tests.crash.images import OFFLINE, ROLES, SYSTEMD, engine_with_images

from .bench import timed

SITE = "- hosts: web\n  become: true\n  roles: [web]\n"


def crash_test(bench):
    """The clean run is the sweep's first, which has the machine to itself. Its container's start and end count."""
    directory = Path(tempfile.mkdtemp(prefix="eb-"))  # The engine's socket needs a short path.
    (directory / "site.yml").write_text(SITE)
    options = {
        "run": directory / "site.yml",
        "image": SYSTEMD,
        "container": OFFLINE,
        "artifacts": directory / "artifacts",
    }
    outputs = []
    try:
        with engine_with_images(directory) as engine:

            def sweep():
                env = {"DOCKER_HOST": engine.url, "ANSIBLE_ROLES_PATH": ROLES}
                variables = {f"crash_test_{name}": value for name, value in options.items()}
                outputs.append(bench.play.fails("erlmcp.beam.crash_test", vars=variables, env=env).output)

            seconds = timed(sweep)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
    assert "handler `Reload webd` is lost" in outputs[0], outputs[0]
    clean = float(re.search(r"^- +0 +ok +(\S+) +uncrashed$", outputs[0], re.M)[1])
    return {"crash_test": seconds, "crash_test_clean": clean}
