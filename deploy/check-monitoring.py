#!/usr/bin/env python3
"""Checks that each alert has its section in the runbook, and that the dashboard's queries parse."""

import json
import re
import subprocess
import sys
from pathlib import Path

deploy = Path(__file__).resolve().parent
rules = (deploy / "prometheus/alerts.yml").read_text()
runbook = (deploy / "../docs/runbook.md").read_text()

alerts = re.findall(r"- alert: (\w+)", rules)
if re.findall(r"runbook\.md#(\w+)", rules) != [alert.lower() for alert in alerts]:
    sys.exit("each alert needs a `runbook` annotation that ends in its own name")
if unmatched := set(alerts) ^ set(re.findall(r"^## (Racewatch\w+)$", runbook, re.MULTILINE)):
    sys.exit(f"not in both alerts.yml and runbook.md: {sorted(unmatched)}")

panels = json.loads((deploy / "grafana/dashboard.json").read_text())["panels"]
queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
as_rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
groups = json.dumps({"groups": [{"name": "dashboard", "rules": as_rules}]})
sys.exit(subprocess.run(["promtool", "check", "rules", "/dev/stdin"], input=groups, text=True).returncode)
