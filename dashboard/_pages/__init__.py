"""The pages. Each asks the library for its data in one session, and then only draws."""
