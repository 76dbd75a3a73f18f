"""The board's pages. Each `show` reads its data from `_analysis`, and then only draws it."""
