"""Running what the store lacks. Only `ray` knows Ray."""
