"""What can go wrong between the world and the policy."""

from rlshap.faults.base import Fault

__all__ = ["Fault"]
