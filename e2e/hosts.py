"""A driver for each host: a user's setup for the scripted provider, its command line, and its tool calls."""

import json
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from tests.kit import Reply
from tests.kit.apis.bedrock.protocol import AWS_VARIABLES

_COMMAND_TIMEOUT_SECONDS = 180


def write_file(path, content):
    """Write `content` to `path`, as JSON unless it is a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class HostDriver(ABC):
    name: str
    setup_name: str  # the argument of `foldline setup --host`
    executable_pattern: str  # relative to node_modules
    instructions_file = "AGENTS.md"

    def __init__(self, modules_directory, provider):
        self.provider = provider
        # The shortest path is the glibc build; a -musl variant matches too.
        self.executable = min(modules_directory.glob(self.executable_pattern), key=lambda path: len(str(path)))
        self.home_directory = Path.home()
        self.project_directory = self.home_directory.parent / "project"
        self.environment = os.environ | {
            "FOLDLINE_HOME": str(self.home_directory / "foldline"),
            "PWD": str(self.project_directory),
        }
        self.has_session = False
        subprocess.run(["git", "init", "-q", self.project_directory], check=True)
        self.configure_host()

    @abstractmethod
    def configure_host(self):
        """Write the settings and set the variables that point the host at the provider."""

    @abstractmethod
    def build_arguments(self, prompt, flags):
        """Return the arguments that send `prompt`, in the existing session if `has_session` is set."""

    @abstractmethod
    def build_read_call(self, file_name):
        """Return a reply that reads a project file."""

    @abstractmethod
    def build_edit_call(self, file_name, old_line, new_line):
        """Return a reply that replaces a line of a project file."""

    @abstractmethod
    def build_mcp_call(self, tool_name, **arguments):
        """Return a reply that calls one of Foldline's MCP tools."""

    @abstractmethod
    def is_compaction_request(self, request):
        """Return whether `request` asks for the host's own summary."""

    @abstractmethod
    def compact_and_send_prompt(self, prompt, **options):
        """Make the host compact its history, then send `prompt`. `options` are those of `send_prompt`."""

    def is_title_request(self, request):
        return False

    def write_project_file(self, file_name, content):
        write_file(self.project_directory / file_name, content)

    def read_project_file(self, file_name):
        return (self.project_directory / file_name).read_text()

    def write_foldline_config(self, text):
        write_file(self.home_directory / "foldline/foldline.toml", text)

    def run_foldline(self, *arguments):
        return self.run_command([sys.executable, "-m", "foldline", *arguments])

    def send_prompt(self, prompt, *flags, budget_tokens=None, uses_gateway=True):
        """Run the host on `prompt`, continuing the session if there is one. Return the completed process."""
        command = [self.executable, *self.build_arguments(prompt, flags)]
        self.has_session = True
        if not uses_gateway:
            return self.run_command(command)
        run_options = ["--budget", str(budget_tokens)] if budget_tokens else []
        return self.run_foldline("run", *run_options, "--", *command)

    def run_command(self, command, *, expects_success=True):
        result = subprocess.run(
            command,
            cwd=self.project_directory,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
        assert (result.returncode == 0) == expects_success, (
            f"exit code {result.returncode}\n{result.stdout[-2000:]}\n{result.stderr[-2000:]}"
        )
        return result


class ClaudeCodeDriver(HostDriver):
    name = "claude"
    setup_name = "claude-code"
    executable_pattern = "@anthropic-ai/claude-code-linux-*/claude"
    instructions_file = "CLAUDE.md"

    def configure_host(self):
        self.environment |= {
            "ANTHROPIC_API_KEY": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        }
        # A settings file overrides the environment, so this would bypass a launcher that only set a variable.
        write_file(self.home_directory / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": self.provider.url}})

    def build_arguments(self, prompt, flags):
        arguments = ["-p", prompt, "--allowedTools", "Read,Edit,Bash", "--permission-mode", "default", *flags]
        return [*arguments, "-c"] if self.has_session else arguments

    def build_read_call(self, file_name):
        return Reply(calls=[("Read", {"file_path": str(self.project_directory / file_name)})])

    def build_edit_call(self, file_name, old_line, new_line):
        path = str(self.project_directory / file_name)
        return Reply(calls=[("Edit", {"file_path": path, "old_string": old_line, "new_string": new_line})])

    def build_mcp_call(self, tool_name, **arguments):
        return Reply(calls=[(f"mcp__foldline__{tool_name}", arguments)])

    def is_compaction_request(self, request):
        return request.headers.get("x-claude-code-request-class") == "compaction"

    def compact_and_send_prompt(self, prompt, **options):
        self.send_prompt("/compact", **options)
        return self.send_prompt(prompt, **options)


class BedrockClaudeCodeDriver(ClaudeCodeDriver):
    name = "bedrock"

    def configure_host(self):
        super().configure_host()
        variables = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": self.provider.url}
        self.environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
        write_file(self.home_directory / ".claude/settings.json", {"env": variables | AWS_VARIABLES})

    def is_title_request(self, request):
        """Claude Code also sends a request without tools to check that the account has access to a model."""
        return not request.body.get("tools")


class MantleClaudeCodeDriver(BedrockClaudeCodeDriver):
    name = "mantle"

    def configure_host(self):
        super().configure_host()
        variables = {"CLAUDE_CODE_USE_MANTLE": "1", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": self.provider.url}
        write_file(self.home_directory / ".claude/settings.json", {"env": variables | AWS_VARIABLES})


class FoundryClaudeCodeDriver(ClaudeCodeDriver):
    name = "foundry"

    def configure_host(self):
        super().configure_host()
        self.environment |= {
            "CLAUDE_CODE_USE_FOUNDRY": "1",
            "ANTHROPIC_FOUNDRY_API_KEY": "made-up",
            "ANTHROPIC_FOUNDRY_RESOURCE": "test-resource",
        }
        self.write_foldline_config(f'[upstream]\nazure = "{self.provider.url}"')


class VertexClaudeCodeDriver(ClaudeCodeDriver):
    name = "vertex"

    def configure_host(self):
        super().configure_host()
        self.environment |= {
            "CLAUDE_CODE_USE_VERTEX": "1",
            "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
            "METADATA_SERVER_DETECTION": "none",
            "CLOUD_ML_REGION": "us-east5",
            "ANTHROPIC_VERTEX_PROJECT_ID": "test-project",
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.provider.url}/v1",
        }


class CodexDriver(HostDriver):
    name = "codex"
    setup_name = "codex"
    executable_pattern = "@openai/codex-linux-*/vendor/*/bin/codex"

    def configure_host(self):
        self.environment["MOCK_KEY"] = "made-up"
        self.write_host_config(
            'model_provider = "mock"',
            "[model_providers.mock]",
            'name = "mock"',
            f'base_url = "{self.provider.url}/v1"',
            'env_key = "MOCK_KEY"',
            "stream_max_retries = 0",
            "request_max_retries = 0",
        )

    def write_host_config(self, *lines):
        common_lines = ['approval_policy = "never"', "check_for_update_on_startup = false", "analytics.enabled = false"]
        write_file(self.home_directory / ".codex/config.toml", "\n".join([*common_lines, *lines]))

    def build_arguments(self, prompt, flags):
        # The last flag replaces the user's approval in `/hooks`, which needs a terminal.
        arguments = ["exec", "-s", "workspace-write", "--dangerously-bypass-hook-trust", *flags]
        if self.has_session:
            arguments += ["resume", "--last"]
        return [*arguments, prompt]

    def build_script_call(self, tool_name, argument):
        return Reply(calls=[("exec", f"text(await tools.{tool_name}({json.dumps(argument)}))")])

    def build_read_call(self, file_name):
        return self.build_script_call("exec_command", {"cmd": f"cat {file_name}"})

    def build_edit_call(self, file_name, old_line, new_line):
        patch = f"*** Begin Patch\n*** Update File: {file_name}\n@@\n-{old_line}\n+{new_line}\n*** End Patch"
        return self.build_script_call("apply_patch", patch)

    def build_mcp_call(self, tool_name, **arguments):
        return self.build_script_call(f"mcp__foldline__{tool_name}", arguments)

    def is_compaction_request(self, request):
        return json.loads(request.headers.get("x-codex-turn-metadata", "{}")).get("request_kind") == "compaction"

    def compact_and_send_prompt(self, prompt, **options):
        token_limit = self.provider.turns[-1].input_tokens - 1
        return self.send_prompt(prompt, "-c", f"model_auto_compact_token_limit={token_limit}", **options)


class OpencodeDriver(HostDriver):
    name = "opencode"
    setup_name = "opencode"
    executable_pattern = "opencode-linux-*/bin/opencode"

    def configure_host(self, window_tokens=200_000):
        self.environment["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
        provider_config = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.provider.url}/v1", "apiKey": "made-up"},
            "models": {"m1": {"limit": {"context": window_tokens, "output": 1000}}},
        }
        config = {
            "autoupdate": False,
            "share": "disabled",
            "model": "mock/m1",
            "provider": {"mock": provider_config},
            "enabled_providers": ["mock"],
            "permission": {"*": "ask", "read": "allow", "edit": "allow"},
        }
        self.write_project_file("opencode.json", config)

    def build_arguments(self, prompt, flags):
        return ["run", *flags, "-c", prompt] if self.has_session else ["run", *flags, prompt]

    def build_read_call(self, file_name):
        return Reply(calls=[("read", {"filePath": str(self.project_directory / file_name)})])

    def build_edit_call(self, file_name, old_line, new_line):
        path = str(self.project_directory / file_name)
        return Reply(calls=[("edit", {"filePath": path, "oldString": old_line, "newString": new_line})])

    def build_mcp_call(self, tool_name, **arguments):
        return Reply(calls=[(f"foldline_{tool_name}", arguments)])

    def is_title_request(self, request):
        return not request.body.get("tools") and "title generator" in request.text

    def is_compaction_request(self, request):
        return not request.body.get("tools") and not self.is_title_request(request)

    def compact_and_send_prompt(self, prompt, **options):
        self.configure_host(window_tokens=self.provider.turns[-1].input_tokens)
        return self.send_prompt(prompt, **options)


class GeminiCliDriver(HostDriver):
    name = "gemini"
    setup_name = "gemini-cli"
    executable_pattern = "@google/gemini-cli/bundle/gemini.js"
    instructions_file = "GEMINI.md"

    def configure_host(self):
        node_directory = self.home_directory / "node"
        node_directory.mkdir()
        (node_directory / "node").symlink_to(os.environ["FOLDLINE_E2E_NODE"])
        (node_directory / "gemini").symlink_to(self.executable)
        self.environment["PATH"] += f":{node_directory}"
        self.environment |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "NO_GCE_CHECK": "true"}
        write_file(
            self.home_directory / ".gemini/.env",
            f"GEMINI_API_KEY=made-up\nGOOGLE_GEMINI_BASE_URL={self.provider.url}\n",
        )
        self.update_settings(general={"enableAutoUpdate": False}, privacy={"usageStatisticsEnabled": False})

    def update_settings(self, **sections):
        path = self.home_directory / ".gemini/settings.json"
        write_file(path, (json.loads(path.read_text()) if path.exists() else {}) | sections)

    def build_arguments(self, prompt, flags):
        arguments = ["-p", prompt, "-m", "gemini-3-flash-preview", "--approval-mode", "auto_edit", *flags]
        return [*arguments, "--resume", "latest"] if self.has_session else arguments

    def build_read_call(self, file_name):
        return Reply(calls=[("read_file", {"file_path": str(self.project_directory / file_name)})])

    def build_edit_call(self, file_name, old_line, new_line):
        arguments = {"file_path": str(self.project_directory / file_name), "instruction": "Replace the line."}
        return Reply(calls=[("replace", arguments | {"old_string": old_line, "new_string": new_line})])

    def build_mcp_call(self, tool_name, **arguments):
        return Reply(calls=[(f"mcp_foldline_{tool_name}", arguments)])

    def is_compaction_request(self, request):
        return "<state_snapshot>" in request.last_item_text

    def compact_and_send_prompt(self, prompt, **options):
        """The threshold is a share of the window, which is 1,048,576 tokens."""
        self.update_settings(model={"compressionThreshold": 0.004})
        return self.send_prompt(prompt, **options)
