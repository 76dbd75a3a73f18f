"""Coding agents' transcripts and lists of messages, where a call and its result are apart."""

from tooltrace._intake.formats.transcripts.claude_code import ClaudeCode
from tooltrace._intake.formats.transcripts.codex import Codex
from tooltrace._intake.formats.transcripts.gemini_cli import GeminiCLI
from tooltrace._intake.formats.transcripts.message_lists import MessageLists
from tooltrace._intake.formats.transcripts.transcript import Transcript

TRANSCRIPTS: tuple[type[Transcript], ...] = (ClaudeCode, GeminiCLI, Codex, MessageLists)
