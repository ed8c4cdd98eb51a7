"""Models, and the fits that they return."""
