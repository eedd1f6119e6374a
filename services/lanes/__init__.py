"""All durable state, in SQLite."""
