"""Sorts a table by the `sort` and `order` parameters of the address."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple, TypeVar

import streamlit as st

Row = TypeVar("Row")


class Sorting(NamedTuple):
    """A table's sort column and direction. With no column, the rows keep their order."""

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
    """Return the sorting that the address asks for.

    `orders` maps each sortable column to the direction that a first click gives it.
    """
    column, order = st.query_params.get("sort", ""), st.query_params.get("order", "")
    if column not in orders:
        return Sorting()
    return Sorting(column, order if order in ("ascending", "descending") else orders[column])
