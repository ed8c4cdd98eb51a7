"""Models, fits and posteriors in files. docs/saving.md describes the format."""

from jaxprml.storage.files import load, save

__all__ = ["load", "save"]
