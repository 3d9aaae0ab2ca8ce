import json
import subprocess


def codes(measurement):
    return [finding.code for finding in measurement.findings]


def places(measurement):
    return [(finding.code, finding.where) for finding in measurement.findings]


def groups(measurement):
    return [(finding.code, finding.group) for finding in measurement.findings]


def said(measurement):
    return "\n".join(finding.message for finding in measurement.findings)


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True)


def lines(*records):
    """JSON Lines. Text is written as it is."""
    return "\n".join(r if isinstance(r, str) else json.dumps(r) for r in records)
