import contextlib
import hashlib
import http.server
import random
import socket
import threading
import time

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.methods.source.fetch import parse_sums
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.pins import PINS

from ..events.support import Inbox
from ..support import processes_of, until
from ..support.https import answer

BODY = random.Random(1).randbytes(600_000)
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def args(https):
    https.routes["/otp_src_28.99.tar.gz"] = BODY
    url = https.url + "/otp_src_{version}.tar.gz"
    return {"version": "28.99", "url": url, "checksum": f"sha256:{SHA256}", "ca_path": https.ca, "retry_delay": 0.01}


def serve(https, *routes):
    https.routes["/otp_src_28.99.tar.gz"] = list(routes)


def half(then=lambda: None):
    def route(request):
        request.reply(200, BODY[:300_000], {"Content-Length": len(BODY)})
        then()

    return route


def test_a_download_is_cached_and_a_bad_copy_evicted(modules, https, args, home):
    assert modules("otp_fetch", **args, _check=True)["changed"] and not home.exists() and not https.requests
    path = home / modules("otp_fetch", **args)["path"]
    assert path.read_bytes() == BODY
    assert not modules("otp_fetch", **args)["changed"] and len(https.requests) == 1
    for bad in (BODY[:1000], b"", b"<html>"):
        path.write_bytes(bad)
        assert modules("otp_fetch", **args)["changed"] and path.read_bytes() == BODY


def test_retries_wait_one_two_and_four_seconds(modules, https, args):
    serve(https, answer(500))
    del args["retry_delay"]
    assert modules.fails("otp_fetch", **args)["error"] == "download_failed"
    gaps = [later.at - earlier.at for earlier, later in zip(https.requests, https.requests[1:])]
    assert [gap >= least for gap, least in zip(gaps, (1, 2, 4))] == [True] * 3 and len(gaps) == 3


@pytest.mark.parametrize("status", [429, 403])
def test_retry_after_is_honoured(modules, https, args, status):
    serve(https, answer(status, Retry_After="1"), BODY)
    modules("otp_fetch", **args)
    assert https.requests[1].at - https.requests[0].at >= 1


@pytest.mark.parametrize("first", [half(), half(lambda: time.sleep(8))], ids=["closed", "stalled"])
def test_a_broken_transfer_is_resumed(modules, https, args, first):
    serve(https, first, BODY)
    assert modules("otp_fetch", **args, stall_timeout=2)["size"] == len(BODY)
    assert https.requests[-1].headers["Range"] == "bytes=300000-"


def test_a_server_that_ignores_range_or_has_changed_the_file_is_read_anew(modules, https, args, home):
    other = answer(200, b"x" * 100, Content_Length=len(BODY))
    for routes in ((half(), answer(200, BODY)), (other, BODY)):
        serve(https, *routes)
        path = home / modules("otp_fetch", **args)["path"]
        assert path.read_bytes() == BODY
        path.unlink()


def test_mirrors_are_tried_in_turn_and_a_redirect_drops_credentials(modules, https, args):
    https.routes["/moved"] = answer(302, Location="/otp_src_28.99.tar.gz")
    https.routes["/far"] = answer(302, Location=f"{https.url}/moved")
    private = https.url.replace("//", "//me:s3cret@") + "/far?token=t0ken"
    result = modules("otp_fetch", **{**args, "url": [f"{https.url}/absent", private]})
    assert result["url"] == f"{https.url}/********"
    assert ["Authorization" in request.headers for request in https.requests] == [False, True, False, False]
    assert "s3cret" not in str(result) and "t0ken" not in str(result)


def test_plain_http_and_an_unknown_ca_are_refused(modules, https, args):
    serve(https, answer(302, Location="http://127.0.0.1:9/otp"))
    assert modules.fails("otp_fetch", **args)["error"] == "insecure_url"
    assert modules.fails("otp_fetch", **{**args, "url": "http://127.0.0.1:9/otp"})["error"] == "insecure_url"
    said = modules.fails("otp_fetch", **{**args, "ca_path": None})["msg"]
    assert "certificate of 127.0.0.1 is not trusted" in said and "ca_path" in said


def test_a_proxy_is_used_and_its_password_is_not_shown(modules, https, args):
    tunnels = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            tunnels.append((self.path, self.headers["Proxy-Authorization"]))
            with socket.create_connection(("127.0.0.1", https.server_port)) as far:
                self.send_response(200)
                self.end_headers()
                threading.Thread(target=relay, args=(self.connection, far), daemon=True).start()
                relay(far, self.connection)

    def relay(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        env = {"https_proxy": f"http://me:s3cret@127.0.0.1:{proxy.server_port}", "no_proxy": "", "NO_PROXY": ""}
        assert "s3cret" not in str(modules.fails("otp_fetch", **{**args, "ca_path": None}, _env=env))
        assert modules("otp_fetch", **args, _env=env)["size"] == len(BODY)
        proxy.shutdown()
    assert tunnels[-1] == (f"127.0.0.1:{https.server_port}", "Basic bWU6czNjcmV0")


def test_upstreams_list_may_be_missing_silent_or_wrong_and_each_has_its_message(modules, https, args, home):
    del args["checksum"]
    assert "There is no" in modules.fails("otp_fetch", **args)["msg"]
    https.routes["/SHA256.txt"] = f"{SHA256}  otp_doc_man_28.99.tar.gz\n".encode()
    assert "does not list otp_src_28.99.tar.gz" in modules.fails("otp_fetch", **args)["msg"]
    https.routes["/SHA256.txt"] = b"x" * (5 * 2**20)
    assert "is over" in modules.fails("otp_fetch", **args)["msg"]
    https.routes["/SHA256.txt"] = answer(200, SHA256.encode(), Content_Length=200)
    assert "ended 136 bytes early" in modules.fails("otp_fetch", **args)["msg"]
    https.routes["/SHA256.txt"] = f"{'0' * 64}  otp_src_28.99.tar.gz\n".encode()
    wrong = modules.fails("otp_fetch", **args)
    assert wrong["error"] == "checksum_mismatch" and list(home.glob("cache/downloads/*")) == []
    assert all(part in wrong["msg"] for part in (SHA256, "0" * 64, "SHA256.txt"))

    https.routes["/SHA256.txt"] = f"{SHA256}  otp_src_28.99.tar.gz\n".encode()
    assert modules("otp_fetch", **args)["checksum"] == f"sha256:{SHA256}"
    https.routes.clear()
    assert not modules("otp_fetch", **args)["changed"]


def test_a_pinned_version_is_checked_against_its_pin(modules, directory):
    (directory / "page").write_text("<!doctype html>")
    said = modules.fails("otp_fetch", version="28.3.1", url=(directory / "page").as_uri())["msg"]
    assert PINS["28.3.1"] in said and "built-in pin" in said and "web page" in said


def test_a_handler_hears_of_a_downloads_progress(modules, https, args, directory, home):
    inbox, goes_on = Inbox(directory), threading.Event()
    inbox.register(home, events=["download.progress"])
    serve(https, half(lambda: goes_on.wait(60)), BODY)
    fetching = modules.start("otp_fetch", **args)
    until(inbox.events)
    goes_on.set()
    fetched = modules.result(fetching)
    assert fetched.get("changed"), fetched
    progress = inbox.events()[0]["data"]
    assert 0 <= progress["bytes"] < progress["total"] == len(BODY) and progress["version"] == args["version"]


def test_a_download_shows_progress_and_can_be_aborted(modules, https, args, directory):
    serve(https, half(lambda: time.sleep(60)))
    job = modules("otp_fetch", **args, wait=0)["job"]
    assert until(lambda: [one for one in modules("otp_info")["jobs"] if one.get("bytes")])[0]["total"] == len(BODY)
    assert modules("otp_fetch", **args, state="aborted")["changed"]
    assert modules.fails("otp_fetch", **args, job=job)["error"] == "aborted"
    assert processes_of(directory) == []
    assert not modules("otp_fetch", **args, state="aborted")["changed"]


def test_sums_match_the_whole_name_only():
    dice = random.Random(2)
    for _round in range(300):
        names = dice.sample(["a.tar.gz", "aa.tar.gz", "a.tar.gz.sig", "a_tar_gz", "dir/a.tar.gz"], dice.randint(0, 5))
        sums = {name: dice.randbytes(32).hex() for name in names}
        end = dice.choice(["\n", "\r\n"])
        text = "".join(f"{value} {dice.choice(' *')}{name}{end}" for name, value in sums.items())
        assert parse_sums(text, "a.tar.gz") == sums.get("a.tar.gz")
