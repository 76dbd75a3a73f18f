"""Runs the real Claude Code, Codex and Gemini CLI against a scripted model, with no network.

Each has the MCP server `shop` behind `tooltrace proxy`. `make test-clients` installs them.
"""

import json
import os
import socket
import subprocess
import sys
import uuid

from support.model_api import ModelAPI
from support.processes import ROOT

CLIENTS = ROOT / "tests/clients"
KEY = "dummy-key"
# The seconds after which a client gives up on a call. A busy machine answers well within them.
PATIENCE = 15


class Model(ModelAPI):
    """Keeps the script for the agent's own requests, and not those for a title or a summary."""

    def next_turn(self, request):
        has_tools = request and (request.get("tools") or "input" in request)
        return super().next_turn(request) if has_tools else []


class Agent:
    def __init__(self, folder, store):
        self.home, self.project = folder / "home", folder / "home/shop"
        self.project.mkdir(parents=True)
        proxy = ["-m", "tooltrace", "proxy", "--store", str(store), "--"]
        self.server = {
            "command": sys.executable,
            "args": [*proxy, sys.executable, str(CLIENTS / "shop_server.py")],
        }

    def run(self, *turns):
        """Let the model make these calls, one list of them in each turn."""
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "the clients may only run offline: use make test-clients"
        with Model() as model:
            model.play(*turns, new_id=lambda: f"{self.ID_PREFIX}{uuid.uuid4().hex}")
            command, variables = self.prepare(model.url)
            usual = {"PATH": os.environ["PATH"], "HOME": str(self.home), "DO_NOT_TRACK": "1"}
            done = subprocess.run(
                command,
                env=usual | variables,
                cwd=self.project,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        assert (done.returncode, model.turns) == (0, []), done.stdout + done.stderr

    def write(self, name, text):
        (path := self.home / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path


class ClaudeCode(Agent):
    ID_PREFIX = "toolu_"

    def prepare(self, url):
        servers = self.write("mcp.json", json.dumps({"mcpServers": {"shop": self.server}}))
        # npm runs no install scripts here, and this is the package's launcher for that case.
        launcher = CLIENTS / "node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs"
        command = ["node", launcher, "-p", "go", "--mcp-config", servers]
        return [*command, "--allowedTools", "Bash,mcp__shop"], {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": str(self.home),
            "DISABLE_TELEMETRY": "1",
            "MCP_TIMEOUT": "120000",
            # Otherwise it leaves a command that overruns its time running, and waits for it.
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        }


class Codex(Agent):
    """With a model that Codex does not know, which calls each tool directly."""

    ID_PREFIX = "call_"
    MODEL = 'model = "scripted-1"'

    def prepare(self, url):
        settings = f"""
            {self.MODEL}
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            sandbox_mode = "workspace-write"
            [model_providers.scripted]
            name = "scripted"
            base_url = "{url}/v1"
            wire_api = "responses"
            env_key = "SCRIPTED_KEY"
            [mcp_servers.shop]
            command = {json.dumps(self.server["command"])}
            args = {json.dumps(self.server["args"])}
            required = true
            startup_timeout_sec = 120
            tool_timeout_sec = {PATIENCE}
            default_tools_approval_mode = "approve"
        """
        self.write(".codex/config.toml", settings)
        command = [CLIENTS / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", "go"]
        return command, {"SCRIPTED_KEY": KEY}


class CodexWithScripts(Codex):
    """With the default model, which calls tools from inside `exec` scripts."""

    MODEL = ""


class GeminiCLI(Agent):
    ID_PREFIX = ""

    def prepare(self, url):
        settings = {
            "mcpServers": {"shop": self.server | {"trust": True}},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
            "tools": {
                "allowed": ["run_shell_command"],
                "shell": {"inactivityTimeout": PATIENCE},
            },
        }
        self.write(".gemini/settings.json", json.dumps(settings))
        command = [CLIENTS / "node_modules/.bin/gemini", "-m", "gemini-2.5-flash", "-p", "go"]
        return command, {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
