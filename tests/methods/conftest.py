import json


def seal_of(home):
    return json.loads((home / "current/.erlmcp/install.json").read_text())


def audit(play, home):
    """What the audit prints of a home, from the shipped advisories."""
    report_only = {"otp_audit_sources": ["shipped"], "otp_audit_fail_on": "never", "otp_audit_max_age": "never"}
    return play("erlmcp.beam.audit", vars={"otp_home": home, **report_only}).output
