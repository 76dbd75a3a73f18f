"""Cards, IBANs, identity and phone numbers are masked, and other long numbers stay."""

import json
import random
import string
import uuid

import pytest

import tooltrace
from support.processes import outside_data
from tooltrace import traced
from tooltrace._rules.masking import Hasher, Masker, Redactor
from tooltrace._rules.masking.personal import find_personal_numbers
from tooltrace.testing import capture

MASK = "[REDACTED]"
CARD = "4242424242424242"
# The networks' and standards' own examples.
BY_FORM = [
    *(CARD, "4242 4242 4242 4242", "5555-5555-5555-4444", "2223003122003222"),
    *("378282246310005", "3782 822463 10005", "3056 930902 5904", "6011111111111117"),
    *("3566002020360505", "6205500000000000004", "6205 5000 0000 0000 004"),
    *("4242\u00a04242\u00a04242\u00a04242", "4242%204242%204242%204242"),
    *("DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "de89370400440532013000"),
    *("GB29 NWBK 6016 1331 9268 19", "NL91ABNA0417164300", "NL91 ABNA 0417 1643 00"),
    *("FR14 2004 1010 0505 0001 3M02 606", "NO9386011117947", "MT84MALT011000012345MTLCAST001S"),
    *("11010519491231002X", "11010519491231002x", "110105 19491231 002X"),
    *("+1 415 555 2671", "+14155552671", "+1 (415) 555-2671", "+1-415-555-2671", "+1.415.555.2671"),
    *("+44 20 7946 0958", "+44 (0)20 7946 0958", "+86 138 0013 8000", "+8613800138000"),
    *("+33 6 12 34 56 78", "(+49) 30 901820", "+376 712 345", "%2B14155552671"),
    *("+49 30 / 1234567", "+44.2079460958", "+ 1 415 555 2671", "＋86 13800138000"),
    *("+1\u2011415\u2011555\u20112671", "4242 - 4242 - 4242 - 4242", "+4512345678"),
    *("DE89%203704%200044%200532%200130%2000", "+34 612 345 678"),
    *("ann%40example.com", "ann%2Bshop%2540example.com", r"ann\u0040example.com"),
]
BY_NAME = [
    *(("cc_number", "1234 5678 9012 3456"), ("cardNo", "1234567890123456")),
    *(("card", "1234-5678-9012-3456"), ("payee_iban", "XX00 1234 5678 90")),
    *(("phone", "415 555 2671"), ("phoneNumber", "(415) 555-2671"), ("mobile", "07700 900123")),
    *(("home_phone", "555-2671"), ("tel", "030/901820"), ("phone_no", "415.555.2671 x12")),
    *(("social_security_number", "078-05-1120"), ("ssn", "078 05 1120")),
    *(("ssn_number", "078-05-1120"), ("card_numbers", "1234567"), ("iban_code", "XX00 1234 567")),
    *(("cell", "415-555-2671"), ("phone_primary", "415-555-2671")),
    *(("身份证号", "110105194912310021"), ("客户身份证号码", "110105491231002")),
    *(("手机号", "138 0013 8000"), ("联系电话", "010-12345678"), ("银行卡号", "1234567890123456")),
]
KEPT = [
    "order 4242424242424241, tracking 1Z999AA10123456784, EAN 4006381333931",
    f'order {CARD} ORD-{CARD} "order_id": "{CARD}" /orders/{CARD} 订单号：{CARD}',
    "at 1735689600, 1735689600123, 1735689600123456, 1735689600123456789 or 20261230013000",
    "2026-12-30T01:30:00+08:00, 2026-12-30 01:30:00.123456 +0800, 2026-12-30 01:30 +0000 2026",
    "1.0.0+20130313144700, 2.1.37, 10.0.19041.1234, 192.168.100.200",
    f"trace {CARD}0123456789abcdef span a{CARD}",
    "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7",
    f"score 0.{CARD}, {CARD}.5, +37.7749295 +122.4194155, +1234567.89, +1200000 views",
    "@@ -10,7 +1024,18 @@\n+2026-12-30 fixed\n+1 2 3\n100+200300400500 = (1)+2003004005",
    "+1700000000,12,ok\n+20240101120000\n+2024/01/15 10:00\n+12/25/2024\n+172.16.254.101 db",
    "+25 000 000 EUR, +25.000.000,00 €, x = a +2147483647, 10:00:00 +1000 123456 ms",
    f"Your order number is {CARD}. messageId={CARD} 4222222222222\n" + "4242 " * 8,
    "Invalid IBAN: checksum failed\ndef f(iban: IBAN, ssn: Ssn):\ndiscard_number=12 凭证号: 12",
    "DE89370400440532013001 and 110105194912310021 fail their checks",
    "phone: iPhone 15, card: ace of spades, mobile=true, phone_id=123456789, card=4242",
    '{"card": {"brand": "visa", "last_four": "7447", "id": "123456789"}, "hotel": "123456789"}',
    "phone_verified=2026-12-30, card: 2026-12-30, /search?q=100%40.5 logo%402x.png",
    "https://example.com:8080/@ann/a oci://registry:5000/app@sha256:12345abcdef",
]


def mask(text, limit=10_000):
    return Redactor().text(text, limit)


def recorded(**arguments):
    """Call twice, since a dict whose keys are known takes a quicker way."""
    tool = traced(lambda **given: given, name="tool")
    with capture() as records:
        tool(**arguments), tool(**arguments)
    first, second = ((json.loads(r.arguments), json.loads(r.output_preview)) for r in records)
    assert first == second
    assert first[0] == first[1]
    return first[0]


@pytest.mark.parametrize("number", BY_FORM)
@pytest.mark.parametrize(
    "template", ["§", "Please use § today.", "It is §.", "a,§,b", r"a\n§", "用§付", "?to=§&a=1"]
)
def test_a_number_with_a_form_of_its_own_needs_no_name(number, template):
    assert mask(template.replace("§", number)) == template.replace("§", MASK)


@pytest.mark.parametrize(("name", "number"), BY_NAME)
def test_a_number_is_masked_by_its_name_in_structures_and_in_text(name, number):
    assert recorded(**{name: number, "n": 1}) == {name: MASK, "n": 1}
    assert recorded(form=[{"name": name, "value": number}]) == {
        "form": [{"name": name, "value": MASK}]
    }
    for template in (f"{name}: §\nn: 1", f"{name}=§, n=1", f'{{"{name}": "§", "n": 1}}'):
        assert mask(template.replace("§", number)) == template.replace("§", MASK)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("my phone number is § thanks", "415 555 2671"),
        ("my SSN is §.", "078-05-1120"),
        ("SSN § on file", "078-05-1120"),
        ("Tel.: §, Phone No.: §, Cell #: §", "030 1234567"),
        ("Card for this order: §", CARD),
        ("Visa §", "4222222222222"),
        ("§.0", CARD),
        ("Social Security Number: §", "078-05-1120"),
        ("Card number: § exp 12/30", "1234 5678 9012 3456"),
        ("我的手机号是§，请联系", "13800138000"),
        ('{"card": {"brand": "visa", "number": "§"}}', "1234567890123456"),
        ("{'phones': ['§', '§']}", "415-555-2671"),
        ("§ 12/30 123", "4242 4242 4242 4242"),
        ("1234 §", "4242 4242 4242 4242"),
        ("§ 2026 was busy", "+1 415 555 2671"),
        ("to § BIC COBADEFF", "DE89 3704 0044 0532 0130 00"),
        ("postgres://ann:§@db/shop", "p@s/TAIL"),
        ("postgres://ann:§@db.example.com:5432/shop?ssl=1", "p@s.x/TA:IL@/2"),
        ("amqp://ann:§@mq", "12/34:x"),
        ("https://ann:§@example.com/a", "p@s/TAIL"),
        ("https://ann:§@example.com/@ann/a", "pw"),
    ],
)
def test_only_the_number_or_password_is_masked(template, secret):
    assert mask(template.replace("§", secret)) == template.replace("§", MASK)


@pytest.mark.parametrize("text", KEPT)
def test_other_numbers_are_kept(text):
    assert mask(text) == text


def test_numbers_in_structures_are_masked_whatever_their_type():
    card = {"number": "1234567890123456", "brand": "visa"}
    assert recorded(card=card) == {"card": {"number": MASK, "brand": "visa"}}
    assert recorded(a=int(CARD), phone=4155552671) == {"a": MASK, "phone": MASK}
    assert recorded(rows=[[int(CARD)]], phones=["555-2671"]) == {"rows": [[MASK]], "phones": [MASK]}
    assert recorded(a=float(CARD), phone=14155552671.0) == {"a": MASK, "phone": MASK}
    assert recorded(phone="Home: 415-555-2671", id_card=CARD) == {"phone": MASK, "id_card": MASK}
    kept = {"order": {"id": CARD}, "order_ids": [CARD], "validate_iban": "yes"}
    kept |= {"order_id": int(CARD), "trackingNumber": CARD, "at": 1735689600123, "phone": "Pixel 9"}
    assert recorded(**kept) == kept


@pytest.mark.parametrize(
    "value",
    [
        {"t": "身份证号是§，电话+86 13800138000".replace("§", "11010519491231002X")},
        {"t": f"卡号{CARD}，谢谢"},
        {"手机号": "13800138000", "城市": "北京"},
        {"密码": "hunter22x"},
    ],
    ids=range(4),
)
def test_escaped_json_is_masked_as_its_plain_text_is(value):
    plain = mask(json.dumps(value, ensure_ascii=False))
    assert MASK in plain
    assert json.loads(mask(json.dumps(value))) == json.loads(plain)


def test_a_named_number_is_masked_when_the_tool_repeats_its_digits():
    with capture() as records:
        traced(lambda phone: "Error: cannot text 4155552671")("(415) 555-2671")
    assert records[0].error_message == f"Error: cannot text {MASK}"


@pytest.mark.parametrize("number", [CARD, "4242-4242-4242-4242", "378282246310005"])
def test_a_number_is_masked_as_a_conversations_id_and_kept_as_a_spans(number):
    masker = Masker(Redactor(), Hasher("key"), with_content=True)
    assert masker.field("conversation_id", number).startswith(f"{MASK}#")
    assert masker.field("span_id", CARD) == masker.field("arguments_hash", CARD) == CARD


def test_ids_stay_and_a_masked_attribute_is_found_by_its_value(outputs):
    with tooltrace.conversation("+14155552671", phone="415 555 2671", order_id=CARD):
        traced(lambda: "done")()
    assert "2671" not in outputs.one().conversation_id[:10] + outputs.one().attributes["phone"][:10]
    assert outputs.one().attributes["order_id"] == CARD
    assert tooltrace.read().calls(conversation="+14155552671", where={"phone": "415 555 2671"})


@pytest.mark.parametrize("number", BY_FORM[:-3])
def test_no_part_of_a_number_survives_a_cut_and_masking_again_changes_nothing(number):
    text = f"Send it to {number} and then " + "say more " * 30
    for limit in range(60):
        once = mask(text, limit)
        assert not any(map(str.isdigit, once))
        assert mask(once, limit) == once


def test_generated_ids_and_times_are_never_masked():
    rng = random.Random(5)
    for _ in range(3_000):
        seconds = rng.randrange(10**9, 2 * 10**9)
        texts = [
            *(str(seconds * 10**digits + rng.randrange(10**digits)) for digits in (0, 3, 6, 9)),
            *(str(uuid.UUID(int=rng.getrandbits(128))), f"{rng.getrandbits(128):032x}"),
            *(repr(rng.random()), f"order #{''.join(rng.choices(string.digits, k=16))}"),
        ]
        assert mask(" ".join(texts)) == " ".join(texts)


def test_in_the_public_recordings_only_personal_numbers_are_found():
    found = set()
    for name in ("taubench", "agentdojo", "livemcpbench"):
        for line in outside_data(f"recordings/{name}.jsonl").read_text("utf-8").splitlines():
            found |= {line[start:end] for start, end in find_personal_numbers(line)}
    others = [text for text in found if not (text[:2].isupper() or text[0] == "+")]
    assert len(found) > len(others)
    assert [len(text.replace("-", "")) for text in others] == [16]  # One user's card.
