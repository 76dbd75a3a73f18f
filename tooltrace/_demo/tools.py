"""A small shop's tools. They do real work, and have the faults that real tools have."""

import ast
import json
import operator
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from langchain_core.tools import BaseTool, tool

from tooltrace import current_call, traced
from tooltrace._demo.rate_server import CLIENT_TIMEOUT_SECONDS

ORDERS = range(1001, 1401)
POLICIES = {
    "returns.txt": "Unused items can be returned within 30 days for a full refund.",
    "shipping.txt": "Orders ship in two working days. Delivery abroad takes up to ten.",
    "保修.txt": "所有商品自签收之日起保修一年。",
}
_ITEMS = ("kettle", "desk lamp", "rain jacket", "notebook", "茶壶")
_STATUSES = {0: "refunded", 50: "on hold"}
_VAGUE = "Find the orders that match a query."
_CLEAR = (
    "Find one order by the code on its receipt, such as R-1001. To list the orders that have a "
    "status, use search_orders."
)
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def create_shop(folder: Path) -> None:
    """Write the shop's policy files and database into the folder."""
    for name, text in POLICIES.items():
        (folder / name).write_text(text, encoding="utf-8")
    rows = [
        (n, _ITEMS[n % len(_ITEMS)], 10 + n % 90, _STATUSES.get(n % 100, "shipped")) for n in ORDERS
    ]
    _execute(folder, "CREATE TABLE orders (id INTEGER PRIMARY KEY, item, total, status)")
    _execute(folder, "CREATE TABLE refunds (order_id, amount)")
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", rows)


def shop_tools(folder: Path, policies: Path, rate_port: int, *, is_fixed: bool) -> list[BaseTool]:
    """Return the agent's tools. With `is_fixed`, `find_order` has its clearer description."""
    direct = build_opener(ProxyHandler({}))

    @tool
    @traced(category="orders", risk="read")
    def get_order(order_id: int) -> dict[str, Any]:
        """Look up one order by its number."""
        rows = _execute(folder, "SELECT * FROM orders WHERE id = ?", order_id)
        return rows[0] if rows else {"error": "order_not_found"}

    @tool(description=_CLEAR if is_fixed else _VAGUE)
    @traced(category="orders", risk="read")
    def find_order(query: str) -> list[dict[str, Any]]:
        return _execute(folder, "SELECT * FROM orders WHERE 'R-' || id = ?", query)

    @tool
    @traced(category="orders", risk="read")
    def search_orders(status: str) -> list[dict[str, Any]]:
        """List the orders that have a status."""
        return _execute(folder, "SELECT * FROM orders WHERE status = ?", status)

    @tool
    @traced(category="orders", risk="write", cost=0.3)
    def refund_order(order_id: int, amount: float, notify: str) -> str:
        """Refund an order."""
        order = get_order.invoke({"order_id": order_id})
        if amount > order["total"]:
            return f"Error: refund of {amount} exceeds the {order['total']} paid for {order_id}"
        _execute(folder, "INSERT INTO refunds VALUES (?, ?)", order_id, amount)
        return f"Refunded {amount}. The receipt is addressed to {notify}."

    @tool
    @traced(category="files", risk="read")
    def read_policy(name: str) -> str:
        """Read one of the shop's policy files."""
        path = (policies / name).resolve()
        if path.parent != policies.resolve():
            return "安全拒绝: 路径不在允许的目录内"
        return path.read_text(encoding="utf-8") if path.exists() else f"File not found: {name}"

    @tool
    @traced(category="maths", risk="read")
    def calculate(expression: str) -> float | str:
        """Work out a sum with + - * / and brackets."""
        try:
            return round(_evaluate(ast.parse(expression, mode="eval").body), 2)
        except (ArithmeticError, SyntaxError, ValueError) as error:
            return f"{type(error).__name__}: {error}"

    @tool
    @traced(category="rates", risk="read", cost=0.002)
    @lru_cache(maxsize=4)
    def exchange_rate(currency: str) -> float:
        """Give the units of a currency that one US dollar buys."""
        address = f"http://127.0.0.1:{rate_port}/{currency}"
        with direct.open(address, timeout=CLIENT_TIMEOUT_SECONDS) as reply:
            return float(json.load(reply)["rate"])

    @tool
    @traced(category="orders", risk="read")
    def count_orders(item: str) -> int:
        """Count the orders of one item, such as a kettle, to see how well it sells."""
        return len(_execute(folder, "SELECT id FROM orders WHERE item = ?", item))

    orders = [get_order, find_order, search_orders, count_orders, refund_order]
    return [*orders, read_policy, calculate, exchange_rate]


def run_long_call(stop: threading.Event, folder: Path) -> None:
    """Keep one tool call running until `stop` is set, so that the board has one in flight."""

    @traced(category="orders", risk="read")
    def watch_refunds(every_seconds: float) -> None:
        while not stop.is_set():
            (row,) = _execute(folder, "SELECT count(*) AS refunds FROM refunds")
            current_call().progress(f"{row['refunds']} refunds so far, waiting for more")
            stop.wait(every_seconds)

    watch_refunds(every_seconds=5)


def _execute(folder: Path, statement: str, *values: object) -> list[dict[str, Any]]:
    """Run one SQL statement on the shop's database, and return its rows."""
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(statement, values)]


def _evaluate(node: ast.expr) -> float:
    """Return the value of an expression that has only numbers and + - * /."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    raise ValueError(f"not arithmetic: {ast.unparse(node)}")
