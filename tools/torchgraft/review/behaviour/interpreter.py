"""Joins the state of a run to the code for expressions and statements, which call each other."""

from torchgraft.review.behaviour import expressions, statements
from torchgraft.review.behaviour.state import State


class Interpreter(State):
    """One run of some code on one machine."""

    value = expressions.evaluate
    run = statements.execute
