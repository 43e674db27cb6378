"""Judge rules on evidence, and turn breaches into episodes. docs/alerts.md gives the method."""
