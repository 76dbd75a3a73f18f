"""Fits findings to the user of a coding agent, who can change its instructions but no tool."""

from collections import Counter

import msgspec

from tooltrace._analysis.advice import UNKNOWN_CAUSE, Diagnosis
from tooltrace._analysis.finding import Finding, Kind
from tooltrace._analysis.health import ToolHealth

# The services that transcripts are imported as, and the file that each reads its instructions from.
INSTRUCTION_FILES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md", "gemini-cli": "GEMINI.md"}
# An instruction is read in every turn, so it must save this share of the agent's result tokens.
_WORTHWHILE_SAVING = 0.05

_STATE_THE_RULE = (
    "Read an example to see what the model got wrong, and add a line to {file} that says what to "
    "do instead."
)
_NOT_YOURS = (
    "Read an example's error. If the cause is not in your project or set-up, try another version "
    "of the agent or MCP server that this tool belongs to, and tell its makers."
)
_BY_CAUSE = {
    Diagnosis.BAD_REQUEST.value: _STATE_THE_RULE,
    Diagnosis.RULE.value: _STATE_THE_RULE,
    Diagnosis.EARLIER_STEP.value: _STATE_THE_RULE,
    Diagnosis.NO_RESULTS.value: "Say in {file} where things are in the project.",
    Diagnosis.NO_SUCH_THING.value: "Say in {file} where things are in the project.",
    Diagnosis.COMMAND.value: "See which commands fail with --by command, and say in {file} how to "
    "run them.",
    Diagnosis.NOT_INSTALLED.value: "A program that it starts is missing. Install that program, or "
    "reinstall and restart the agent if it is the agent's own. If the model should use another, "
    "say so in {file}.",
    Diagnosis.PERMISSION.value: "Grant the permission, or say in {file} what is out of bounds.",
    Diagnosis.TIMEOUT.value: "Say in {file} how to do the slow work in smaller parts, or with a "
    "longer timeout.",
    Diagnosis.DOWN.value: "The service behind it is down or failing. Check that service.",
    Diagnosis.BUG.value: _NOT_YOURS,
    UNKNOWN_CAUSE: _NOT_YOURS,
}
_FOR_ANYONE = {diagnosis.value for diagnosis in Diagnosis} - _BY_CAUSE.keys()
_DO_NOT_REPEAT = "Tell the model in {file} to change something before it repeats this call."
_BY_KIND: dict[Kind, str] = {
    "bad_argument": _STATE_THE_RULE,
    "below_peers": _STATE_THE_RULE,
    "loop": _DO_NOT_REPEAT,
    "wasted_retries": _DO_NOT_REPEAT,
    "large_output": "Tell the model in {file} to ask for less at a time: to search first, read "
    "ranges of lines and filter long output.",
    "stuck": "Say in {file} which commands never end or wait for input, and how to run them.",
    "unknown_tool": "Remove the name from {file} and your commands and skills, or connect the MCP "
    "server that has this tool.",
    "confused_tools": "Say in {file} which of the two tools to use for what.",
    "unused_tool": "If you do not need them, disconnect the server or deny these tools in the "
    "agent's settings. Otherwise say in {file} when to use them.",
}
# Only a tool's makers can act on these.
_FOR_MAKERS: tuple[Kind, ...] = ("empty_output", "cacheable", "large_definition")


def is_coding_agent(service: str) -> bool:
    return service in INSTRUCTION_FILES


def adapt_to_coding_agents(found: list[Finding], rows: list[ToolHealth]) -> list[Finding]:
    """Return the findings, with those about a coding agent fitted to what its user can do.

    Advice is replaced, and a finding that only the tool's makers could act on is dropped.
    """
    tokens: Counter[str] = Counter()
    for row in rows:
        tokens[row.service] += row.output_tokens or 0
    return [
        _with_agent_advice(finding) if is_coding_agent(finding.service) else finding
        for finding in found
        if not is_coding_agent(finding.service) or _is_actionable(finding, tokens[finding.service])
    ]


def _is_actionable(finding: Finding, tokens: int) -> bool:
    """Say whether the agent's user can gain from a finding, given the agent's result tokens."""
    if finding.kind == "large_output":
        return bool((finding.evidence["saved_tokens"] or 0) >= _WORTHWHILE_SAVING * tokens)
    if finding.kind == "unused_tool":
        return finding.evidence["mcp_server"] is not None
    return finding.kind not in _FOR_MAKERS


def _with_agent_advice(finding: Finding) -> Finding:
    """Return the finding with advice for the agent's user, chosen by its kind or else its cause."""
    advice = _BY_KIND.get(finding.kind) or _BY_CAUSE.get(finding.advice)
    if advice is None and "error_message" in finding.evidence:
        advice = None if finding.advice in _FOR_ANYONE else _NOT_YOURS
    if advice is None:
        return finding
    file = INSTRUCTION_FILES[finding.service]
    return msgspec.structs.replace(
        finding, advice=advice.format(file=f"the agent's instructions ({file})")
    )
