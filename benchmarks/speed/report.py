"""The tables and the chart of docs/performance.md, from the recorded figures."""

import re

from tests.support import ROOT

# What is measured, against what, the two figures, and the highest ratio that meets the target.
ROWS = [
    ("Cold build of a release archive", "{kerl}", "release", "release_kerl", 0.85),
    ("The next patch release, with ccache", "our cold build", "next_patch", "release", 0.4),
    ("Install from the cache", "one ping, `tar xf` and `sync`", "cached", "floor", 2),
    ("Install from the cache", "a plain playbook", "cached", "plain", 0.65),
    ("Install from the cache", "{kerl}", "cached", "release_kerl", None),
    ("Install from the cache, worker killed once", "not killed", "killed", "cached", 2),
    ("Nothing to do, 1 host", "one ping", "noop", "ping", 1.3),
    ("Nothing to do, 1 host", "a plain playbook", "noop", "plain_noop", 0.5),
    ("Nothing to do, 20 SSH hosts", "one ping", "noop_ssh", "ping_ssh", 1.3),
    ("Nothing to do, with a lock file", "without one", "locked", "unlocked", 1),
    ("Downloads for 20 cold hosts", "one", "downloads", "one_download", 1),
    ("`patch`, 20 SSH hosts that pass", "one ping", "patch_ssh", "audit_ping_ssh", 1.4),
    ("Modules in a `patch` of three locked hosts, with one compile", "hosts", "patch_modules", "patch_hosts", 40 / 3),
    ("Its lines of output", "hosts", "patch_lines", "patch_hosts", 200 / 3),
    ("Its lines on a quiet night", "hosts", "quiet_lines", "patch_hosts", 10),
    ("A rollout through 100 small services", "through 10", "rollout_100", "rollout_10", 11),
    ("A RabbitMQ node refuses clients, in a rollout", "drain and restart by hand", "rollout", "bare", 1.3),
    ("The same, in an adoption", "drain and restart by hand", "adoption", "bare", 1.6),
    ("The same, with the controller killed in the drain", "not killed", "killed_in_drain", "whole_turn", 1.3),
    ("The same, with the controller killed in the restart", "not killed", "killed_in_restart", "whole_turn", 1.3),
    ("The same, killed in an adoption's exchange", "not killed", "killed_in_exchange", "whole_adoption", 1.3),
    ("A rollout that relinks a Mix release", "one of a rebuilt release", "relinked", "rebuilt", None),
    ("What that adds", "3 seconds", "relink_adds", "three_seconds", 1),
    ("Its time out of service", "that of a rebuilt release", "relinked_down", "rebuilt_down", 1.1),
    ("Audit, 20 SSH hosts", "one ping", "audit_ssh", "audit_ping_ssh", 2),
    ("Audit, 20 SSH hosts with a release of 100 applications", "with none", "packages_ssh", "no_packages_ssh", 1.2),
    ("Audit of that release on the controller, with an SBOM", "Syft, which only lists them", "on_disk", "syft", 1),
    ("The same, through a module, as on another host", "Syft", "on_disk_by_module", "syft", None),
    ("Cold build of a tag archive", "{kerl}", "cold", "kerl", 0.55),
    ("Tag archive", "{kerl}, tuned", "cold", "kerl_tuned", 1),
    ("Tag archive, `server` profile", "{kerl}", "server", "kerl", 0.4),
    ("Tag archive again after a patch, with ccache", "our cold build", "rebuild", "cold", 0.5),
    ("Tag archive, 20 cold SSH hosts", "our cold build", "fleet", "cold", 1.3),
    ("CPU for 100 sleeping tools", "one core", "tools", "tools_window", 0.2),
    ("The same, among 2,000 other processes", "one core", "tools_crowded", "tools_window", 0.2),
    ("CPU for 500 deliveries, with 10,000 queued", "with 1,000 queued", "queue_10000", "queue_1000", 1.3),
    ("Crash test of a web server's role", "one clean run", "crash_test", "crash_test_clean", 8),
]
SCALED = {"audit": "`audit`", "lock": "`lock`", "patch": "`patch --check`"}
BARS = [
    ("release_kerl", "{kerl}"),
    ("release", "erlmcp.beam, cold"),
    ("next_patch", "erlmcp.beam, next patch, ccache"),
    ("cached", "erlmcp.beam, from the cache"),
    ("noop", "erlmcp.beam, nothing to do"),
]


def write(runs):
    page = ROOT / "docs/performance.md"
    text = page.read_text()
    for name, make in {"figures": figures_table, "same": same, "scale": scale}.items():
        block = f"<!-- {name}: written by make bench -->\n{make(runs)}\n<!-- end -->"
        text = re.sub(rf"<!-- {name}:.*?<!-- end -->", block.replace("\\", r"\\"), text, flags=re.S)
    page.write_text(text)
    if run := _newest_with(runs, "release", "release_kerl"):
        page.with_suffix(".svg").write_text(chart(run))


def shown(runs):
    """The runs that still supply a figure to the page."""
    needs = [*(row[2:4] for row in ROWS), ("code",), *((f"{name}_1000",) for name in SCALED)]
    newest = [_newest_with(runs, *names) for names in needs]
    return [run for run in runs if any(run is one for one in newest)]


def _newest_with(runs, *names):
    """The newest run that measured all of these, since a ratio is of one invocation."""
    return next((run for run in runs if all(name in run["figures"] for name in names)), None)


def _row(run, case, against, ours, theirs):
    figures = run["figures"]
    ratio = figures[ours] / figures[theirs]
    cells = [case, _seconds(figures[ours]), against.format(kerl=run["setup"]["baseline"]), _seconds(figures[theirs])]
    return f"| {' | '.join(cells)} | {ratio:.2f} |"


def figures_table(runs):
    rows = [_row(run, *row[:4]) for row in ROWS if (run := _newest_with(runs, *row[2:4]))]
    setup = runs[0]["setup"]
    software = f"erlmcp.beam {setup['collection']}, {setup['ansible']}, OTP {setup['source']}"
    heading = ["| Case | Ours | Against | Theirs | Ratio |", "|---|--:|---|--:|--:|"]
    return "\n".join([*heading, *rows, "", f"Measured on {setup['machine']}, with {software}."])


def against_targets(run):
    """For the terminal. The manual has no targets."""
    lines, figures = [], run["figures"]
    for *row, target in ROWS:
        if target and _newest_with([run], *row[2:]):
            lines.append(
                f"{_row(run, *row)} {target:.3g}: {'met' if figures[row[2]] <= target * figures[row[3]] else 'MISSED'}"
            )
    return "\n".join(lines)


def same(runs):
    run = _newest_with(runs, "code")
    if run is None:
        return "Not measured."
    figures = run["figures"]
    files, modules = (", ".join(f"`{name}`" for name in figures[key]) for key in ("other_files", "other_modules"))
    return (
        f"| Against the tree of {run['setup']['baseline']} | |\n|---|---|\n"
        f"| Applications, modules | {figures['applications']}, {figures['modules']} |\n"
        f"| Files in only one of the two | {files or 'none'} |\n"
        f"| Modules whose code differs (`beam_lib:md5`) | {modules or 'none'} |\n"
        f"| Bytes of machine code in the emulator: ours, theirs | {figures['code']:,}, {figures['code_kerl']:,} |\n"
        f"| A CPU-bound program: ours, theirs | {_seconds(figures['program'])}, {_seconds(figures['program_kerl'])} |"
    )


def scale(runs):
    lines = ["| Playbook | 100 hosts | 1,000 hosts | Growth in time |", "|---|--:|--:|--:|"]
    for name, case in SCALED.items():
        if run := _newest_with(runs, f"{name}_1000"):
            figures = run["figures"]
            cells = [f"{_seconds(figures[f'{name}_{n}'])}, {figures[f'{name}_{n}_mb']:.0f} MB" for n in (100, 1000)]
            growth = figures[f"{name}_1000"] / figures[f"{name}_100"]
            lines.append(f"| {case} | {' | '.join(cells)} | {growth:.1f} times |")
    return "\n".join(lines)


def chart(run):
    figures, setup = run["figures"], run["setup"]
    bars = [(key, label.format(kerl=setup["baseline"])) for key, label in BARS if key in figures]
    longest = max((figures[key] for key, _label in bars), default=1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{52 + 30 * len(bars)}" '
        'font-family="sans-serif" font-size="14" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="26" font-weight="bold">Time to install OTP {setup["source"]} (release archive)</text>',
    ]
    for row, (key, label) in enumerate(bars):
        y, width = 44 + 30 * row, max(1, round(450 * figures[key] / longest))
        colour = "#9aa0a6" if key.endswith("kerl") else "#a90533"
        parts.append(f'<text x="230" y="{y + 15}" text-anchor="end">{label}</text>')
        parts.append(f'<rect x="240" y="{y}" width="{width}" height="20" fill="{colour}"/>')
        parts.append(f'<text x="{246 + width}" y="{y + 15}">{_seconds(figures[key])}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _seconds(value):
    if isinstance(value, int):  # A count.
        return str(value)
    return f"{value:.0f} s" if value >= 20 else f"{value:.2f} s"
