"""Capsule operations as functions. Each checks its arguments, then runs on the fastest back end."""

from partwhole.ops.attention import neighbourhood_attention
from partwhole.ops.capsules import (
    attention_routing,
    dynamic_routing,
    early_exit_routing,
    margin_loss,
    squash,
    votes,
)
from partwhole.ops.matrix import em_routing, spread_loss
from partwhole.ops.voting import Votes, Wholes, explain_away, frame_routing, vote_loss

__all__ = [
    "Votes",
    "Wholes",
    "attention_routing",
    "dynamic_routing",
    "early_exit_routing",
    "em_routing",
    "explain_away",
    "frame_routing",
    "margin_loss",
    "neighbourhood_attention",
    "spread_loss",
    "squash",
    "vote_loss",
    "votes",
]
