"""The networks that domains share. Each is a function whose arguments are its options."""
