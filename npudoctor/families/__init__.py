"""Kinds of model. `registry` lists them; here are only their options, which `--help` needs quickly."""

from npudoctor.families.katago import options as katago

GRAPH_OPTIONS = katago.GRAPH
CONFIG_OPTIONS = katago.CONFIG
