"""Dynamic MRI: reconstruct a sequence from a few k-space samples of each frame."""

from ._reconstruct import reconstruct

__all__ = ["reconstruct"]
