"""The order of a table, as the address gives it."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple, TypeVar

import streamlit as st

Row = TypeVar("Row")


class Sorting(NamedTuple):
    """With no column, rows keep the order in which the library gave them."""

    column: str = ""
    order: str = ""

    def sort(self, rows: list[Row]) -> list[Row]:
        """Return the rows in this order, and those that lack the figure last."""
        if not self.column:
            return rows
        figure = attrgetter(self.column)
        known = [row for row in rows if figure(row) is not None]
        known.sort(key=figure, reverse=self.order == "descending")
        return known + [row for row in rows if figure(row) is None]


def sorting_from_query(orders: Mapping[str, str]) -> Sorting:
    """Return the address's sorting. `orders` has each column, with its order at the first click."""
    column, order = st.query_params.get("sort", ""), st.query_params.get("order", "")
    if column not in orders:
        return Sorting()
    return Sorting(column, order if order in ("ascending", "descending") else orders[column])
