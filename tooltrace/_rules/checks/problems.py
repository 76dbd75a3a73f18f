"""Finds what in a tool's definition leads models to call it badly."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from tooltrace._errors import InputError
from tooltrace._rules.checks import schemas
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.checks.words import overlap, terms_in, words_in

Severity = Literal["error", "warning"]
MAX_TOOLS = 10
MAX_LEVELS = 2
# The share of two descriptions' terms that both have.
ALIKE = 0.8
ALIKE_IF_NAMES_MATCH = 0.5

# An error is a fault whatever the tool is for. A warning is a judgement, which may be wrong.
RULES: dict[str, tuple[Severity, str]] = {
    "invalid-name": ("error", "Use 1 to 64 ASCII letters, digits, underscores or hyphens."),
    "duplicate-name": ("error", "Give each tool a name of its own."),
    "missing-description": ("error", "Say what it does, when to use it and what it returns."),
    "untyped-parameter": ("error", "Give it a type that JSON can carry, or Any if anything goes."),
    "definition-changed": ("error", "If the change is meant, accept it with --update."),
    "name-not-snake-case": ("warning", "Use lower-case words joined by underscores."),
    "description-repeats-name": ("warning", "Add when to use it, and what it returns."),
    "undescribed-parameter": (
        "warning",
        "Give its meaning and format, under Args or in Annotated.",
    ),
    "nested-parameter": ("warning", "Flatten it into plain parameters."),
    "catch-all-parameter": ("warning", "Make one tool for each operation."),
    "identity-parameter": ("warning", "If it says who is calling, fill it with from_context."),
    "confirmation-parameter": ("warning", "Remove it, and ask a person in the authorize hook."),
    "similar-tools": ("warning", "Merge them, or say in each description when to use which."),
    "too-many-tools": ("warning", "Offer each role or step only its own, with select()."),
    "no-idempotency-key": ("warning", "Take an idempotency_key, and act once for each key."),
}

_ACCEPTED_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Clients adapt these names for their model's provider.
_MCP_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*(__?[a-z0-9]+)*")
_PLACEHOLDER = re.compile(r"(?i)\W*(todo|tbd|fixme|n/?a|none|description|待补充|暂无|无)?\W*")
_OPERATION = re.compile(r"(action|operation|op)(_type|_name)?|操作(类型)?")
_OPERATIONS = {
    *("add", "cancel", "create", "delete", "edit", "get", "insert", "list", "read", "remove"),
    *("search", "send", "set", "update", "write"),
    *("创建", "删除", "查询", "修改", "更新", "添加", "读取", "写入"),
}
_IDENTITY = re.compile(
    r"(current_)?(user|tenant|caller|actor|principal)_?id|(user_|caller_)?role|tenant|is_admin"
    r"|current_user|on_behalf_of|(用户|租户)_?id|角色"
)
_CONFIRMATION = re.compile(
    r"((is|user|human)_)?(confirm(ed|ation)?|approved)|skip_(confirmation|approval)"
    r"|confirm_(delete|deletion|action|send|payment)|(是否|已)?确认"
)
_IDEMPOTENCY_KEY = re.compile(r"idempot|dedup|request_id|client_token|tool_call_id|nonce|幂等")
_SAYS_IDEMPOTENT = re.compile(r"(?i)(?<!not )(?<!non-)\bidempotent\b|(?<![非不])(?<!不是)幂等")
# With no risk declared, only verbs whose effect plainly doubles when they are repeated.
_REPEATED_EFFECT = frozenset(
    ["book", "charge", "create", "pay", "purchase", "refund", "send", "submit", "transfer"]
)
_SAME_EFFECT_AGAIN = frozenset(
    ["cancel", "clear", "delete", "disable", "enable", "overwrite", "remove", "set", "upsert"]
)


class DefinitionProblem(NamedTuple):
    """A fault that a check found. `tool` is None if it concerns the whole set of tools."""

    code: str
    severity: Severity
    tool: str | None
    message: str
    fix: str
    diff: str | None = None


def make_problem(
    code: str, tool: str | None, message: str, diff: str | None = None
) -> DefinitionProblem:
    """Return a problem with the severity and the fix that belong to its code."""
    severity, fix = RULES[code]
    return DefinitionProblem(code, severity, tool, message, fix, diff)


def find_problems(tools: Sequence[CheckedTool]) -> Iterator[DefinitionProblem]:
    """Yield the problems of each tool, and then those of the tools as a set."""
    for tool in tools:
        for check in (_check_name, _check_description, _check_parameters, _check_idempotency):
            yield from (make_problem(code, tool.name, message) for code, message in check(tool))
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            yield make_problem("duplicate-name", name, f"{count} tools have this name")
    yield from _find_similar_tools(tools)
    if len(tools) > MAX_TOOLS:
        message = f"{len(tools)} tools are offered at once, which is more than {MAX_TOOLS}"
        yield make_problem("too-many-tools", None, message)


def parse_ignored(given: str | Iterable[str]) -> set[tuple[str, str | None]]:
    """Read `CODE` and `CODE:TOOL`, also several with commas between them."""
    ignored: set[tuple[str, str | None]] = set()
    for item in ",".join([given] if isinstance(given, str) else given).split(","):
        code, _, tool = (part.strip() for part in item.partition(":"))
        if code and code not in RULES:
            raise InputError(f"there is no check {code!r}; there are {', '.join(RULES)}")
        ignored.add((code, tool or None))
    return ignored


def _check_name(tool: CheckedTool) -> Iterator[tuple[str, str]]:
    """Yield the code and message of each problem with a tool's name."""
    if not (_MCP_NAME if tool.is_mcp else _ACCEPTED_NAME).fullmatch(tool.name):
        yield "invalid-name", "model providers refuse this name"
    elif not (tool.is_mcp or _SNAKE_CASE.fullmatch(tool.name)):
        yield "name-not-snake-case", f"in snake case it would be {'_'.join(words_in(tool.name))}"


def _check_description(tool: CheckedTool) -> Iterator[tuple[str, str]]:
    """Yield the code and message of each problem with a tool's description."""
    if _PLACEHOLDER.fullmatch(tool.description):
        yield "missing-description", "the model is told nothing about it"
    elif terms_in(tool.description) <= terms_in(f"{tool.name} get"):
        yield "description-repeats-name", f'"{tool.description.strip()}" says no more than the name'


def _check_parameters(tool: CheckedTool) -> Iterator[tuple[str, str]]:
    """Yield the code and message of each problem with a tool's top-level parameters."""
    root = tool.schema
    properties = root["properties"]
    for name, part in properties.items() if isinstance(properties, dict) else ():
        plain = "_".join(words_in(name))
        choices = schemas.choices(part, root)
        if schemas.is_untyped(part, root) and name not in tool.typed_any:
            yield "untyped-parameter", f"`{name}` has no type"
        if not (
            choices
            or schemas.is_described(part, root)
            or _explains_parameter(tool.description, name)
        ):
            yield "undescribed-parameter", f"`{name}` has no description"
        if schemas.nests_deeper(part, root, MAX_LEVELS):
            yield "nested-parameter", f"`{name}` holds more than {MAX_LEVELS} levels of objects"
        is_free_text = not choices and schemas.has_type(part, root, "string")
        # A `mode` of "driving" or "walking" is a setting, but "read" or "delete" is an operation.
        verbs = sum(not _OPERATIONS.isdisjoint(words_in(str(choice))[:1]) for choice in choices)
        if (_OPERATION.fullmatch(plain) and (is_free_text or len(choices) > 1)) or (
            plain in {"mode", "模式"} and (is_free_text or verbs > 1)
        ):
            yield "catch-all-parameter", f"`{name}` makes several tools of one"
        if _IDENTITY.fullmatch(plain):
            yield "identity-parameter", f"the model chooses `{name}`, so a prompt can choose it too"
        if _CONFIRMATION.fullmatch(plain):
            yield "confirmation-parameter", f"the model can set `{name}` without asking anyone"


def _explains_parameter(description: str, name: str) -> bool:
    """Say whether a tool's description explains the parameter `name`.

    LangChain leaves a docstring's Args in the description, where the model does read them.
    """
    name = re.escape(name)
    return bool(re.search(rf"(?a)`{name}`|\b{name} ?(\(.*?\))? ?(:|：| - )\s*\S", description))


def _check_idempotency(tool: CheckedTool) -> Iterator[tuple[str, str]]:
    """Yield a problem if a retry would repeat the tool's side effects."""
    verb = next(iter(words_in(tool.name)), "")
    if tool.risk is None:
        repeats = verb in _REPEATED_EFFECT
    else:
        repeats = tool.risk != "read" and verb not in _SAME_EFFECT_AGAIN
    names = [
        "_".join(words_in(name)) for name in (*(tool.schema["properties"] or ()), *tool.hidden)
    ]
    is_safe = any(map(_IDEMPOTENCY_KEY.search, names)) or _SAYS_IDEMPOTENT.search(tool.description)
    if repeats and not (is_safe or tool.is_idempotent):
        yield "no-idempotency-key", "it has side effects, and a retry would repeat them"


class _Terms(NamedTuple):
    """The word stems in a tool's name and in its description."""

    tool: str
    name: frozenset[str]
    text: frozenset[str]


def _find_similar_tools(tools: Sequence[CheckedTool]) -> Iterator[DefinitionProblem]:
    """Yield a problem for each pair of tools whose descriptions are hard to tell apart."""
    read = [_Terms(tool.name, terms_in(tool.name), terms_in(tool.description)) for tool in tools]
    for first, second in combinations(read, 2):
        needed = ALIKE_IF_NAMES_MATCH if first.name == second.name else ALIKE
        is_alike = first.tool != second.tool and overlap(first.text, second.text) >= needed
        if is_alike and not (_has_own_term(first, second) and _has_own_term(second, first)):
            yield make_problem(
                "similar-tools", second.tool, f"it is hard to tell from {first.tool}"
            )


def _has_own_term(tool: _Terms, other: _Terms) -> bool:
    """Say whether a tool's name and description share a word that the other tool lacks.

    This lets twins such as `enable_user` and `disable_user` pass.
    """
    in_name, in_text = tool.name - other.name, tool.text - other.text
    # A Chinese description cannot echo an English name, so any word of its own will do.
    return bool(in_name & in_text) or (bool(in_name) and not "".join(in_text).isascii())
