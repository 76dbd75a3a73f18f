"""The estimate of what a result costs the model. The right counts are those of `o200k_base`."""

import base64
import random

import agents
import pydantic_ai
import pytest
from mcp import types

import tooltrace

PICTURE = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
TEXT = {"type": "text", "text": "A picture of a kettle."}


def tokens(result, **options):
    with tooltrace.testing.capture() as records:
        tooltrace.traced(lambda: result, **options)()
    return records[0].output_tokens


@pytest.mark.parametrize("capture_content", [True, False])
@pytest.mark.parametrize(
    ("result", "right"),
    [
        (
            "The parcel left our warehouse on Monday and should arrive within three days. " * 500,
            7_001,
        ),
        ("您的订单已经发货，预计三天之内送达，请保持电话畅通。" * 500, 9_500),
        ([{"id": number, "status": "shipped", "total": 19.5} for number in range(500)], 10_501),
        (PICTURE, 272_772),
        ("", 0),
        (None, 0),
    ],
    ids=["english", "chinese", "rows", "base64 as text", "empty", "none"],
)
def test_the_estimate_is_within_a_quarter(result, right, capture_content):
    assert tokens(result, capture_content=capture_content) == pytest.approx(right, rel=0.25)


@pytest.mark.parametrize(
    "result",
    [
        [TEXT, {"type": "image", "base64": PICTURE, "mime_type": "image/png"}],
        [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}],
        {"content": [TEXT, {"type": "image", "data": PICTURE, "mimeType": "image/png"}]},
        types.CallToolResult(content=[types.ImageContent(data=PICTURE, mime_type="image/png")]),
        agents.ToolOutputImage(image_url=f"data:image/png;base64,{PICTURE}"),
        pydantic_ai.BinaryContent(PICTURE.encode(), media_type="image/png"),
    ],
    ids=range(6),
)
def test_an_image_is_not_counted_as_its_base64(result):
    assert 1_000 <= tokens(result) < 1_050


def test_a_row_about_an_image_is_text():
    assert tokens([{"type": "image", "name": "a.png"}]) < 30
