"""One small application, built by the real Mix and the real rebar3, and the runtimes to build it on.

It answers on a TLS port with what it runs, what its NIF returns, and a setting that is read at each start.
"""

import json
import os
import shutil
import socket
import ssl

from ..companions.assets import assets
from ..rollout.support import publish
from ..support import need, sh
from ..support.ansible import ONLINE
from ..support.otp import kept, runtime

KINDS = ("mix", "mix-bare", "relx", "relx-minimal", "relx-bare")  # A bare one has nothing of OTP; minimal lacks ERTS.
SHOP = r"""-module(shop).
-behaviour(application).
-export([start/2, stop/1, answer/0]).
-on_load(load/0).

load() -> erlang:load_nif(filename:join(code:priv_dir(shop), "shop"), 0).
answer() -> erlang:nif_error(not_loaded).
stop(_) -> ok.

start(_, _) ->
    {ok, Greeting} = application:get_env(shop, greeting),
    {ok, Ssl} = application:get_key(ssl, vsn),
    false = filelib:is_file(os:getenv("HOME") ++ "/fails-on-ssl-" ++ Ssl),
    Report = io_lib:format("~s ~s ~s ~b ~s", [erlang:system_info(version), Ssl, Greeting, answer(), code:which(ssl)]),
    Key = [{key, {namedCurve, secp256r1}}, {digest, sha256}],
    Chain = #{root => Key, intermediates => [], peer => Key},
    #{server_config := Server} = public_key:pkix_test_data(#{server_chain => Chain, client_chain => Chain}),
    Port = list_to_integer(os:getenv("SHOP_PORT")),
    {ok, Listener} = ssl:listen(Port, [{ip, {127, 0, 0, 1}}, {reuseaddr, true} | Server]),
    {ok, spawn_link(fun Serve() ->
        {ok, Plain} = ssl:transport_accept(Listener),
        case ssl:handshake(Plain, 5000) of {ok, Peer} -> ssl:send(Peer, Report), ssl:close(Peer); _ -> ok end,
        Serve()
    end)}.
"""
NIF = """#include <erl_nif.h>
static ERL_NIF_TERM answer(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) { return enif_make_int(env, 42); }
static ErlNifFunc functions[] = {{"answer", 0, answer, 0}};
ERL_NIF_INIT(shop, functions, NULL, NULL, NULL, NULL)
"""
MIX = """defmodule Shop.MixProject do
  use Mix.Project
  def project, do: [app: :shop, version: "1.0.0", releases: [shop: [include_erts: System.get_env("ERTS") == "true"]]]
  def application, do: [mod: {:shop, []}, extra_applications: [:ssl]]
end
"""
REBAR = """{relx, [{release, {shop, "1.0.0"}, [shop, sasl]}, {sys_config_src, "sys.config.src"}, {vm_args, "vm.args"}]}.
{profiles, [
  {relx, [{relx, [{mode, prod}]}]},
  {'relx-minimal', [{relx, [{mode, minimal}]}]},
  {'relx-bare', [{relx, [{mode, minimal}, {system_libs, false}]}]}
]}.
"""
FLAGS = "+S 1\n+sbwt none\n+sbwtdcpu none\n+sbwtdio none\n"
FILES = {
    "mix/mix.exs": MIX,
    "mix/config/runtime.exs": 'import Config\nconfig :shop, greeting: System.fetch_env!("GREETING")\n',
    "mix/rel/vm.args.eex": FLAGS,
    "relx/rebar.config": REBAR,
    "relx/src/shop.app.src": '{application, shop, [{vsn, "1.0.0"}, {description, "A shop"}, {registered, []},'
    "{mod, {shop, []}}, {applications, [kernel, stdlib, ssl]}]}.\n",
    "relx/sys.config.src": '[{shop, [{greeting, "${GREETING}"}]}].\n',
    "relx/vm.args": f"-sname shop@localhost\n-setcookie shop\n-start_epmd false\n-dist_listen false\n{FLAGS}",
    **{f"{tool}/src/shop.erl": SHOP for tool in ("mix", "relx")},
}
# It prints the service's answer, and fails if there is none.
ASK = """import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode, context.minimum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_3
print(context.wrap_socket(socket.create_connection(("127.0.0.1", int(sys.argv[1])), 5)).recv(999).decode())
"""


def ask(port):
    """Return the service's answer, or None."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 5)) as peer:
            return peer.recv(999).decode() or None
    except OSError:
        return None


def start_command(kind):
    return "start" if kind.startswith("mix") else "foreground"


def build(into, erlang, elixir, rebar3, headers, kinds=KINDS):
    """Build these kinds of release with the Erlang whose root is `erlang`, each into a directory of its name."""
    work = into / "project"
    for name, text in FILES.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    for tool in ("mix", "relx"):
        (work / tool / "priv").mkdir()
        sh("gcc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", work / tool / "priv/shop.so", input=NIF)
    offline = {"HEX_OFFLINE": "1", "REBAR_OFFLINE": "1", "https_proxy": "http://127.0.0.1:9"}
    env = {"PATH": f"{erlang}/bin:{elixir}/bin:/usr/bin:/bin", "HOME": str(work), "LC_ALL": "C.UTF-8", **offline}
    for kind in kinds:
        if kind.startswith("mix"):
            settings = {"MIX_ENV": "prod", "ERTS": json.dumps(kind == "mix")}
            sh("mix", "release", "--path", into / kind, cwd=work / "mix", env={**env, **settings})
        else:
            sh("escript", rebar3, "as", kind, "tar", cwd=work / "relx", env=env)
            (into / kind).mkdir()
            sh("tar", "-xf", work / f"relx/_build/{kind}/rel/shop/shop-1.0.0.tar.gz", "-C", into / kind)
    shutil.rmtree(work)
    sh("chmod", "-R", "u+rwX,go+rX,go-w", into)
    sh("find", into, "-type", "f", "-perm", "-u+x", "-exec", "chmod", "a+x", "{}", "+")


OLD, NEW, NEWER = "25.2.3", "25.2.4", "25.2.5"


def ssl_of(version):
    """Return the version of ssl in one of the three stand-ins."""
    own = next(runtime().glob("lib/ssl-*")).name.removeprefix("ssl-")
    return own + {OLD: "", NEW: ".1", NEWER: ".2"}[version]


def stand_ins():
    """A directory with `builds`, which offers three patch levels, and with the releases that were built on two of them.

    The later levels are Debian's OTP 25 with another version of ssl, which has one module more and one fewer.
    """
    need("gcc", "apt-get")
    tools, real = assets(), runtime()

    def make(directory):
        (directory / "builds").mkdir()
        sh("apt-get", "download", "erlang-dev", cwd=directory)
        sh("dpkg", "-x", next(directory.glob("*.deb")), directory / "dev")
        for version in (OLD, NEW, NEWER):
            root = directory / f"otp-{version}"
            shutil.copytree(real, root)
            if version != OLD:
                _patch_ssl(root, ssl_of(version))
            publish(directory / "builds", version, root)
            shutil.copytree(tools / "unpacked/usr/lib/erlang/lib", root / "lib", symlinks=True, dirs_exist_ok=True)
            sh("sh", "-c", 'sed -i "s;/usr/lib/erlang;$0;" "$0"/bin/erl "$0"/erts-*/bin/erl', root)
            kinds = {OLD: KINDS, NEW: ("mix-bare", "relx-bare"), NEWER: ()}[version]
            headers = next(directory.glob("dev/usr/lib/erlang/usr/include"))
            build(directory / version, root, tools / "unpacked/usr/lib/elixir", tools / "rebar3", headers, kinds)
            shutil.rmtree(root)

    return kept("relink-stand-ins", make)


def _patch_ssl(root, version):
    (old,) = root.glob("lib/ssl-*")
    (old / "ssl_added.erl").write_text("-module(ssl_added).\n")
    erl = ["env", f"ROOTDIR={root}", f"BINDIR={next(root.glob('erts-*/bin'))}", "EMU=beam", "PROGNAME=erl"]
    compiles = '{ok, _} = compile:file("ssl_added", [{outdir, "ebin"}]), halt().'
    sh(*erl, next(root.glob("erts-*/bin/erlexec")), "-noinput", "-eval", compiles, cwd=old)
    (old / "ebin/inet6_tls_dist.beam").unlink()
    text = (old / "ebin/ssl.app").read_text().replace("inet6_tls_dist", "ssl_added")
    (old / "ebin/ssl.app").write_text(text.replace(f'"{old.name.removeprefix("ssl-")}"', f'"{version}"', 1))
    old.rename(old.with_name(f"ssl-{version}"))


REAL_OLD, REAL_NEW = "27.1.2", "27.3.4"


def real_levels():
    """As stand_ins(), with conda-forge's builds of two real patch levels. They run on Debian 13's OpenSSL."""
    need("gcc", "micromamba")
    rebar3 = assets() / "rebar3"

    def create(prefix, *what):
        sh("micromamba", "create", "-q", "-y", "-c", "conda-forge", "-p", prefix, *what, env={**os.environ, **ONLINE})

    def make(directory):
        (directory / "builds").mkdir()
        create(directory / "elixir", "--no-deps", "elixir=1.18.3")
        for version in (REAL_OLD, REAL_NEW):
            root = directory / f"conda-{version}/lib/erlang"
            create(root.parents[1], f"erlang=={version}")
            publish(directory / "builds", version, root, without=_UNUSED, installed_in=root)
            build(directory / version, root, directory / "elixir/lib/elixir", rebar3, root / "usr/include")

    return kept("relink-real", make)


_UNUSED = ("src", "doc", "examples", "man", "wx-*", "megaco-*", "diameter-*", "snmp-*", "observer-*", "debugger-*")


def boot_terms(erl, path):
    """Return a boot file's instructions. relx names OTP's directories in two ways, by whether the release has them."""
    read = "{ok, B} = file:read_file(hd(init:get_plain_arguments())), {script, Name, All} = binary_to_term(B)"
    program = f'{read}, [io:format("~0p~n", [One]) || One <- [Name | All]], halt().'
    return sh(erl, "-noinput", "-eval", program, "-extra", path).replace("$SYSTEM_LIB_DIR/", "$ROOT/lib/").splitlines()
