"""Other spellings of a graph that give the same values. Adding one is adding a function to a family's file."""

from npudoctor.graph.rewrites.applying import rewritten
from npudoctor.graph.rewrites.choosing import candidates, has_rewrite
from npudoctor.graph.rewrites.rewrite import Rewrite

__all__ = ["Rewrite", "candidates", "has_rewrite", "rewritten"]
