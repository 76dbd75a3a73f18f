"""Remakes board.png from a new run of the demo: `python docs/images/remake_board.py`."""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.board import board_of, chromium, new_tab, wait_until_drawn
from support.processes import run_cli

WIDTH = 1280

with tempfile.TemporaryDirectory() as store:
    run_cli("demo", "--no-board", "--store", store)
    with board_of(store) as (url, _), chromium() as browser:
        page = new_tab(browser, viewport={"width": WIDTH, "height": 2200}, device_scale_factor=1.5)
        page.goto(url)
        wait_until_drawn(page)
        # The footer names the scratch store.
        height = page.locator("footer.tt").bounding_box()["y"] - 2
        area = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        page.screenshot(path=Path(__file__).with_name("board.png"), clip=area)
