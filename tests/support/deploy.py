"""The deployment files. Run as a script to write config/deploy/rules.yaml from the Prometheus rules."""

import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "config" / "deploy"
RULES = ROOT / "dashboards" / "prometheus" / "rules.yaml"

_HEAD = """\
# Generated from dashboards/prometheus/rules.yaml by `make generated`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: detmon
spec:
"""


def instructions(target):
    """The Dockerfile's (word, rest) that make a stage, from its FROM on, with those of its parents first."""
    lines = [line for line in (ROOT / "Dockerfile").read_text().splitlines() if not line.startswith("#")]
    stages = {}
    for line in filter(None, "\n".join(lines).replace("\\\n", "").splitlines()):
        word, rest = line.split(" ", 1)
        if word == "FROM":
            parent, _, name = rest.split()
            stage = stages[name] = list(stages.get(parent, [(word, parent)]))
        else:
            stage.append((word, rest))
    return stages[target] if target else stage


if __name__ == "__main__":
    (DEPLOY / "rules.yaml").write_text(_HEAD + textwrap.indent(RULES.read_text(), "  "))
