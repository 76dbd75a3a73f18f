"""Secrets in text are masked, and nothing else is."""

import json
import random
import re
import string
import uuid
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooltrace._rules.masking import Redactor
from tooltrace._rules.masking.arguments import capture_attribute

MASK = "[REDACTED]"
RANDOM = "Zq8Xv3Kd9Wm2Rt7Yb4Nc6Hs1Jf5Lp0Gx"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9" + ".eyJ" + "zdWIiOiIxMjM0In0." + RANDOM
BEGIN, END = "-----BEGIN RSA " + "PRIVATE KEY-----", "-----END RSA " + "PRIVATE KEY-----"
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_", "glpat-"]
PREFIXES += ["xoxb-", "hf_", "gsk_", "AIza", "ya29.", "tvly-", "xai-", "npm_", "lsv2_pt_"]
SHAPED = [prefix + RANDOM for prefix in PREFIXES] + [JWT, "AKIA" + RANDOM.upper()[:16]]
SHAPED += ["zq8xv3.kd9+wm2@zq8xv3kd.example.com", "o'zq8xv3@example.org", "josé@example.com"]
# Each § stands for a secret with no form of its own.
NAMED = [
    "password=§",
    "login failed: password=§, user=ann",
    "user=ann password=§ retries=3",
    "login(user='ann', password='§')",
    "Settings(api_key=§)",
    '{"accessToken": "§", "expires": 3}',
    "{'client_secret': '§'}",
    r'{"body": "{\"password\": \"§\"}"}',
    r'"HOME=/root\nTOKEN=§\nLANG=C"',
    '{"name": "DB_PASSWORD", "value": "§"}',
    "- name: API_TOKEN\n  value: §\n",
    "[('Accept', '*/*'), ('Authorization', 'Basic §')]",
    "Authorization: Bearer §\r\nAccept: */*",
    "Authorization: Basic §",
    "curl -H 'X-Api-Key: §' https://example.com",
    "curl -u ann:§ https://example.com",
    "sent bearer § upstream",
    "Cookie: §\nHost: example.com",
    "PWD=/home/ann\nAWS_SECRET_ACCESS_KEY=§\nLANG=C",
    "export OPENAI_API_KEY_2=§",
    "PGPASSWORD=§ psql -h db",
    "Server=db;UID=ann;PWD=§;Encrypt=yes",
    "db:\n  password: §  # rotate\n  port: 5432",
    "key:\n  secret: |\n    §\n  port: 1",
    "[db]\npassword = §\n",
    'os.environ["API_KEY"] = "§"',
    'api_key: str = "§"',
    "deploy --token § --force",
    "<password>§</password>",
    "**Password:** §",
    "Incorrect API key: §",
    "my password is § thanks",
    "postgres://ann:§@db.example.com:5432/shop",
    "redis://:§@cache",
    "https://§@github.com/a/b.git",
    "https://example.com/a?token=§&page=2",
    "https://example.com/a?q=1&key=§",
    "https://example.com/a?sv=1&sig=§",
    "https://hooks.slack.com/services/§",
    "密码：§，请保管",
    "数据库密码是§。",
    '{"密码": "§"}',
    "私钥=§",
    "mysql -u ann -p§ shop",
    "mysqldump -p'§' shop",
    "sshpass -p § ssh db",
    "docker login -u ann -p § example.com",
    "redis-cli -h cache -a § ping",
    "openssl rsa -passin pass:§",
    "CREATE USER ann IDENTIFIED BY '§';",
    "ALTER ROLE ann PASSWORD '§';",
    "Command '['deploy', '--token', '§']' failed",
    "Command '['curl', '-u', 'ann:§']' failed",
    'os.getenv("API_KEY", "§")',
    "ENV API_KEY §\nRUN make",
    "machine example.com login ann password §",
    "requirepass §",
    "export ACME_KEY=§",
    "Wrong API key provided: §",
    "https://api.telegram.org/bot12345:§",
    f"{BEGIN}§{END}",
    "\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=§\nPORT=1",
    "\x1b[35m.env\x1b[m\x1b[36m:\x1b[mAPI_\x1b[1mTOKEN\x1b(B\x1b[m=§",
    r'"\u001b[1mpassword\u001b[0m: \u001b[32m§\u001b[0m"',
    r"b'\x1b[1mapi_key\x1b[0m=§'",
    "Command '['mysql', '-u', 'ann', '-p§', 'shop']' returned non-zero exit status 1.",
    "Command '('/usr/bin/mysqldump', PosixPath('a'), '-p§')' timed out",
    "Command '['docker', 'login', '-p', '§']' failed",
    '["curl","-s","-u","ann:§","https://example.com"]',
    r'{"text": "[\"redis-cli\", \"-a\", \"§\"]"}',
    '[\n  "sshpass",\n  "-p",\n  "§"\n]',
    '["deploy","--token","§"]',
    "curl -suann:§ https://example.com",
    "mongosh db -u ann -p § --quiet",
    "sqlcmd -S db -P §",
    "unzip -P § a.zip",
    '(b"authorization", b"§")',
    "('Cookie', '§')",
    '[["accept","*/*"],["x-api-key","§"]]',
    "jdbc:oracle:thin:ann/§@db:1521/shop",
    '{"selector":"#password","value":"§"}',
    """{"selector": "input[name='password']", "text": "§"}""",
    '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\n§\r\n--b--',
    r"""b'Content-Disposition: form-data; name="token"\r\nContent-Type: a/b\r\n\r\n§\r\n--b'""",
    "https://example.com/callback?code=§&state=xyz",
    "GET /?state=xyz&code=§ HTTP/1.1",
    "code=§&grant_type=authorization_code",
]
KEPT = [
    "login expired, try again",
    "max_tokens=1024 page_token=CiAKGjBpNDd2Nmp2 author=ann keyword=password auth_types=oauth2",
    '{"next_page_token": "abc123def456", "prompt_tokens": 12, "sort_key": "name", "key": "a1"}',
    '{"password": null, "api_key": "", "password_length": 12, "secret_name": "db"}',
    '{"credit_card_4421486": {"brand": "visa"}}',
    "Invalid password: must be at least 8 characters",
    "Invalid token: expired",
    "SyntaxError: Unexpected token: foo123",
    "The password is incorrect. Bearer tokens are required.",
    "To reset your password: https://example.com/reset",
    "def login(user: str, password: str, token: Optional[str] = None):",
    "self.password = password\ntoken = tokens[0]\nconnect(password=password, api_key=api_key)",
    'api_key = os.environ["API_KEY"]\npassword = input("Password: ")',
    "if password == other: pass",
    "API_KEY=${API_KEY}\npassword: <your password>",
    "+@pytest.fixture\nlogo@2x.png react@18.2.0 git@github.com:a/b.git",
    "http://localhost:8080/a?b=c:d task-0123456789abcdef0123 sk-learn-compatible-models",
    "commit 3f786850e387550fdab836ed7e6dc881de23001b, cursor eyJvZmZzZXQiOjEwMCwibiI6NX0",
    "密码错误，请重试。北京",
    "mysql -u ann -p shop && mkdir -p out && docker run -p 80:80 web",
    "docker login --password-stdin example.com",
    "src/secret.py:12:import os\n/etc/passwd:root:x:0:0\nPASS: test_login2",
    "CACHE_KEY=3f786850e387550fdab8 PRIMARY_KEY=customer_number_2",
    'password authentication failed for ("password", "email")',
    "x = a@b.transpose()",
    "\x1b[32mPASSED\x1b[0m test_login \x1b[1mpassword\x1b[0m: str",
    "Command '['mkdir', '-p', 'out']' failed",
    "['mysql', '-p', 'shop'] then ['mkdir', '-pv', 'out'], ['docker', 'run', '-p', '80:80']",
    "curl -O a.zip && docker run -u 1000:1000 web && tar cf a.zip -P b",
    'Content-Disposition: form-data; name="user"\r\n\r\nann\r\n--b--',
    '{"selector": "#email", "value": "ann"}, {"type": "token", "text": "hello"}',
    "https://example.com/a?code=US&b=1 /shop?code=SAVE20&state=CA /callback?code=404 code=1",
    "web:1.2@sha256:12345abcdef ssh://git@example.com:22/a.git",
]


def mask(text, limit=10_000, known=(), rules=()):
    return Redactor(rules).text(text, limit, known)


@pytest.mark.parametrize("template", NAMED)
def test_only_the_secret_is_masked(template):
    assert mask(template.replace("§", RANDOM)) == template.replace("§", MASK)


@pytest.mark.parametrize("secret", SHAPED, ids=range(len(SHAPED)))
@pytest.mark.parametrize(
    "template", ["§", "use § now", "('§')", r"a\n§", "发给§了", "\x1b[32m§\x1b[0m", r"\033[1m§"]
)
def test_a_secret_with_a_form_of_its_own_needs_no_name(secret, template):
    assert mask(template.replace("§", secret)) == template.replace("§", MASK)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("password: §\nport: 1", "correct horse battery"),
        ("DB_PASSWORD=§\nPORT=1", "a b;c,d"),
        ("x password=§ y", "p@ss;w,0&rd"),
        ("x password=§ y", "Abc(123)x"),
        ("x password=§ y", "secret"),
        ("f(password='§')", ")ab,cd"),
        ('{"password": "§", "a": 1}', r"a\"b\\"),
        ('{"pin": §, "a": 1}', "4821"),
        ('{"credentials": §, "a": 1}', '{"x": ["}", "y"]}'),
        ("mysql://ann:§@db/shop", "p@ss:w#rd"),
        ("mysql://ann:§@db/shop", "ab/cd+ef"),
        ("Set-Cookie: §\nA: b", "id=abc; theme=dark"),
        ("?token=§&a=1", "abc"),
        ("token: §\n", "abcdef"),
        ("['mysql', '-p§', 'shop']", "$a b;c"),
        ("curl -u ann:§ https://example.com", "4821"),
        ("app:§@tcp(db)/shop", "p@ss:w/rd"),
        ("/oauth/done?code=§", "abc123"),
        ("key\x1b[32m§\x1b[0m", "ghp_" + RANDOM),
        ("\x1b[31m§", "ghp_\x1b[m" + RANDOM),
    ],
)
def test_an_awkward_secret_is_masked_whole(template, secret):
    assert mask(template.replace("§", secret)) == template.replace("§", MASK)


@pytest.mark.parametrize("text", KEPT)
def test_innocent_text_is_kept(text):
    assert mask(text) == text


@pytest.mark.parametrize("template", NAMED)
@pytest.mark.parametrize("secret", [RANDOM, RANDOM * 40], ids=["short", "long"])
def test_no_part_of_a_named_secret_survives_a_cut_at_any_position(template, secret):
    redactor = Redactor()
    text = "intro\n" + template.replace("§", secret) + "\n" + "more text " * 40
    for limit in range(len(template) + 60):
        recorded = redactor.text(text, limit)
        assert len(recorded) <= limit
        assert "Zq" not in recorded


@pytest.mark.parametrize(
    "template",
    [
        "dial app:§@tcp(db:3306)/shop",
        "DSN=app:§@unix(/run/mysql.sock)/shop",
        "app:§@/shop",
        "app:§@db.example.com:5432/shop",
    ],
)
def test_a_password_that_only_the_address_after_it_reveals_is_masked_across_a_cut(template):
    text = template.replace("§", RANDOM * 4)
    assert mask(text) == template.replace("§", MASK)
    assert not any("Zq" in mask(text + " and more" * 40, limit) for limit in range(len(text)))


def test_no_part_of_a_planted_secret_survives_among_other_secrets():
    """Masking shortens a text, which must not pull a half-read secret into view."""
    rng, redactor = random.Random(1), Redactor()
    filler = ["word", "北京", "\n", "a=1", "sk-" + "k" * 90, "(see above)"]
    long_jwt = "eyJ" + RANDOM * 20 + "." + RANDOM + "." + RANDOM
    for _ in range(3_000):
        secret = rng.choice([*SHAPED[:-3], long_jwt, "zq8xv3" * 10 + "@example.com"])
        words = rng.choices(filler, k=rng.randrange(60))
        words.insert(rng.randint(0, len(words)), secret)
        recorded = redactor.text(" ".join(words), rng.randrange(400))
        assert "zq" not in recorded.lower()
        assert "eyJ" not in recorded


def test_a_known_secret_is_masked_wherever_it_appears_and_across_the_cut():
    rng = random.Random(2)
    for _ in range(500):
        secret = "".join(rng.choices(string.ascii_uppercase, k=rng.choice([8, 30, 900])))
        text = "x" * rng.randrange(200) + secret * rng.randint(1, 2) + "y" * rng.randrange(400)
        recorded = mask(text, rng.randrange(300), known=(secret,))
        assert not re.search("[A-Z]", re.sub(r"\[R?E?D?A?C?T?E?D?\]?", "", recorded))


def test_a_short_known_secret_is_masked_only_as_a_word():
    assert mask("bad 4821 for order 9948210", known=("4821",)) == f"bad {MASK} for order 9948210"


def test_users_add_names_in_any_style():
    text = "patientId=77a, X-Patient-ID: 77b, Patient ID: 77c, outpatient_id=1, 用户身份证：77d"
    assert mask(text, rules=("patient_id", "身份证")) == re.sub("77.", MASK, text)


def test_users_add_patterns_which_also_hold_across_the_cut():
    rules = (re.compile(r"ACME( \d{4}){100}"), re.compile("z*"))
    text = "id ACME" + " 1234" * 100 + " end" * 2_000
    assert mask(text, 20, rules=rules) == f"id {MASK}…"


@given(st.text(st.characters() | st.sampled_from("\ud800\udfff")), st.integers(0, 50))
def test_any_text_becomes_bounded_utf8(text, limit):
    for recorded in (mask(text, limit), Redactor().label(text, limit)):
        assert len(recorded) <= limit
        recorded.encode()


def test_any_mixture_of_syntax_is_handled():
    rng, redactor = random.Random(3), Redactor()
    parts = re.findall(r"\w+|\W", " ".join(NAMED + KEPT))
    for _ in range(5_000):
        text = "".join(rng.choices(parts, k=rng.randrange(30)))
        text = rng.choice(NAMED)[: rng.randrange(30)] + text
        assert len(redactor.text(text, 60)) <= 60


@pytest.mark.parametrize("rules", [(), (re.compile(r"[A-Z]{6,}"),)], ids=["built-in", "pattern"])
def test_masking_again_changes_nothing(rules):
    rng, redactor = random.Random(4), Redactor(rules)
    texts = [template.replace("§", RANDOM) for template in NAMED] + KEPT + SHAPED
    for _ in range(3_000):
        joint, ending = rng.choice([" ", ", ", "\n", ")"]), rng.choice(["", ")", "}", "'", "])."])
        text = joint.join(rng.sample(texts, 2)) + ending
        limit = rng.choice([500, rng.randrange(80)])
        once = redactor.text(text, limit)
        assert redactor.text(once, limit) == once, text


def test_a_mask_keeps_its_punctuation_and_shelters_no_secret():
    assert mask(f"f(api_key={MASK}).") == f"f(api_key={MASK})."
    for text in (
        f"password={MASK}§",
        f"Cookie: a={MASK}; id=§",
        f"Cookie: {MASK}; id=§",
        "password=§…",
        "password=…§",
    ):
        assert "Zq" not in mask(text.replace("§", RANDOM))


def test_a_subclass_of_str_runs_no_code_and_comes_back_exact():
    class Hostile(str):
        __len__ = __getitem__ = __str__ = encode = isascii = None

    for recorded in (mask(Hostile("abc")), Redactor().label(Hostile("abc"), 9)):
        assert type(recorded) is str
        assert recorded == "abc"


def test_labels_keep_names_and_ids_and_mask_secrets():
    redactor = Redactor()
    kept = [str(uuid.UUID(int=7**45)), "call_" + RANDOM, "toolu_01" + RANDOM, "reset_password"]
    for label in [*kept, "functions.get_api_key:0", "查天气", "ValueError"]:
        assert redactor.label(label, 100) == label
    for secret in SHAPED:
        assert redactor.label(secret, 200) == MASK


@pytest.mark.parametrize("value", [None, True, 3, -(2**63), 0.5, "北京"])
def test_a_plain_attribute_keeps_its_type(value):
    recorded = capture_attribute("rows", value, Redactor())
    assert (recorded, type(recorded)) == (value, type(value))


def test_other_attributes_become_masked_bounded_text():
    attribute = partial(capture_attribute, redactor=Redactor())
    assert attribute("api_key", 12345) == MASK
    assert attribute("note", "saw hunter22", known=("hunter22",)) == f"saw {MASK}"
    assert json.loads(attribute("db", {"password": "x"})) == {"password": MASK}
    assert attribute("n", 2**63) == str(2**63)
    assert attribute("n", float("nan")) == "NaN"
    assert attribute("o", object()) == "<object>"
    assert len(attribute("rows", list(range(100_000)))) <= 500
