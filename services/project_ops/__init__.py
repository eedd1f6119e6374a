"""Declared tasks, plans, receipts and the gate: evidence that no agent can forge."""
