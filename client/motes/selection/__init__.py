"""Choosing one answer among samples: selectors, stopping, budgets and abstention."""
