"""The committed dashboards, read as Grafana would: their variables, and every query with them filled in."""

import json
import re

from support.needs import ROOT

FOLDER = ROOT / "dashboards"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((FOLDER / "grafana").glob("*.json"))}
VARIABLE = re.compile(r"\$\{(\w+)[^}]*\}|\$(\w+)")


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def panel(name, title):
    (found,) = (panel for panel in panels(BOARDS[name]) if panel["title"] == title)
    return found


def expressions(board):
    """(where, PromQL, whether it is instant) for every panel and annotation."""
    for each in panels(board):
        for target in each["targets"]:
            yield f"{each['title']} {target['refId']}", target["expr"], target["instant"]
    for annotation in board["annotations"]["list"]:
        yield f"annotation {annotation['name']}", annotation["expr"], False


def fill(text, values):
    def value(match):
        return str(values[match[1] or match[2]]).replace("\\", "\\\\").replace('"', '\\"')

    return VARIABLE.sub(value, text)


def choices(prometheus, board, chosen=None):
    """Every combination of the variables' values, each variable queried with the ones before it."""
    combinations = [{"__rate_interval": "2m"}]
    for variable in board["templating"]["list"]:
        if variable["type"] != "query":
            continue
        name, extended = variable["name"], []
        for values in combinations:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            series = prometheus.api("series", **{"match[]": fill(selector, values)})
            options = sorted({labels[label] for labels in series})
            assert options, f"the variable {name} has no values with {values}"
            if chosen and name in chosen:
                assert chosen[name] in options
                options = [chosen[name]]
            extended += [values | {name: option} for option in options]
        combinations = extended
    return combinations
