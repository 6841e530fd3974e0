"""Capsules with true poses: parts vote for their whole's class and frame, and a verifier looks again."""

from partwhole.models.pose.model import Pose

__all__ = ["Pose"]
