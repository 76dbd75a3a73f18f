"""Names what a shell command runs, such as `go test`, so that calls can be grouped by it."""

import re
from collections.abc import Iterator
from itertools import pairwise

_MAX_CHARS = 1_000
# A comment, a separator, or a word with its quoted parts and substitutions.
_TOKEN = re.compile(
    r"""\#[^\n]*|(?P<separator>[;|&\n()])"""
    r"""|(?P<word>(?:\$\([^)]*+\)?|[^\s;|&()'"\\]|\\.|'[^']*+'?|"(?:[^"\\]|\\.)*+"?)++)""",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[\w$:]+\+?=")
_PROGRAM = re.compile(r"[A-Za-z_][\w.+-]{0,39}")
_SUBCOMMAND = re.compile(r"[a-z][a-z_:.-]{0,29}")
_SHELL = re.compile(r"(?:.*[/\\])?(?:(?:ba|z|da|k)?sh|pwsh|powershell|cmd)(?:\.exe)?", re.I)
_SCRIPT_OPTION = re.compile(r"-[a-z]{0,3}c|-command|/c", re.I)
# These prepare for the command that matters, which follows them.
_PREPARING = {"cd", "pushd", "export", "set", "unset", "source", ".", "echo", "sleep", "for"}
# These run the command that the rest of their words give.
_WRAPPERS = {"sudo", "env", "time", "timeout", "nohup", "nice", "exec", "npx", "uvx", "bunx"}
_KEYWORDS = {"if", "then", "else", "while", "until", "do", "{", "!"}
# Only for these is the next word a subcommand. Another program's may be a name or a secret.
_WITH_SUBCOMMANDS = {
    *("git", "gh", "hg", "jj", "svn", "go", "cargo", "rustup", "dotnet", "swift", "zig", "mix"),
    *("npm", "pnpm", "yarn", "bun", "deno", "pip", "pip3", "uv", "poetry", "pdm", "conda", "ruff"),
    *("make", "just", "mvn", "mvnw", "gradle", "gradlew", "bazel", "bundle", "rails", "rake"),
    *("composer", "flutter", "dart", "docker", "podman", "kubectl", "helm", "terraform", "aws"),
    *("gcloud", "az", "apt", "apt-get", "brew", "systemctl", "playwright"),
}
_RUNNERS = {"npm run", "pnpm run", "yarn run", "bun run", "uv run", "poetry run", "bundle exec"}
_OPTIONS_WITH_VALUES = {"-C", "-c", "-f", "-n", "-u", "--prefix", "--filter", "--with", "--context"}


def script_of(command: object) -> str | None:
    """Return a command as text. A list of words, such as `bash -lc SCRIPT`, gives its script."""
    if not isinstance(command, list):
        return command if isinstance(command, str) else None
    words = [word for word in command if isinstance(word, str)]
    return words[-1] if _starts_a_shell(words) else " ".join(words)


def command_name(command: object) -> str | None:
    """Return a command's main program and its subcommand: `cd x && go test .` gives `go test`."""
    first = None
    for words in _simple_commands((script_of(command) or "")[:_MAX_CHARS]):
        if _starts_a_shell(words):
            return command_name(words[-1])
        name = _name_of(words)
        if name and words[0] not in _PREPARING:
            return name
        first = first or name
    return first


def _starts_a_shell(words: list[str]) -> bool:
    """Say whether the words pass a script to a shell, as `bash -lc SCRIPT` does."""
    return len(words) > 2 and bool(
        _SHELL.fullmatch(words[0]) and _SCRIPT_OPTION.fullmatch(words[-2])
    )


def _simple_commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each command, from its program on."""
    words: list[str] = []
    for token in _TOKEN.finditer(f"{script}\n"):
        if token["separator"] and words:
            yield words
            words = []
        elif (word := token["word"]) and word != "\\\n":
            if word.startswith("<<"):
                break  # The lines that follow are a document, and no commands.
            if words or not _precedes_program(word):
                words.append(word[1:-1] if word[0] == word[-1] in "'\"" else word)
    if words:
        yield words


def _precedes_program(word: str) -> bool:
    """Say whether a word comes before the program: a wrapper, keyword, option or assignment."""
    is_option = word[0] == "-" or word[0].isdigit()
    return word in _WRAPPERS or word in _KEYWORDS or is_option or bool(_ASSIGNMENT.match(word))


def _name_of(words: list[str]) -> str | None:
    """Return a simple command's program, with its subcommand if it is known to have those."""
    program = words[0].replace("\\", "/").rpartition("/")[2].removesuffix(".exe")
    if not _PROGRAM.fullmatch(program):
        return None
    if program.startswith("python") and words[1:2] == ["-m"]:
        program, words = f"{program} -m", words[1:]
    elif program not in _WITH_SUBCOMMANDS:
        return program
    name = program
    for before, word in pairwise(words):
        if word.startswith("-") or before in _OPTIONS_WITH_VALUES:
            continue
        if not _SUBCOMMAND.fullmatch(word):
            break
        if (name := f"{name} {word}") not in _RUNNERS:
            break
    return name
