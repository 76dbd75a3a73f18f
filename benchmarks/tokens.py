"""How far `output_tokens` is from a real tokenizer's count. It needs `pip install tiktoken`.

A `.jsonl` file is a recording, with a `tool` and an `output` on each line, and is scored by each
tool's total. Any other file is text, and is scored as one tool that returned it page by page.
With `--definitions`, each line has `functions` or is an MCP server's answer to `tools/list`, and
each definition is scored as compact JSON.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import tiktoken

from tooltrace._rules.definitions import read_definitions, size_of
from tooltrace._rules.masking.tokens import estimate_tokens

PAGE_CHARS = 3000
# A total below this is a few words, where one token is a large share.
LEAST_TOKENS = 100


def results_by_tool(path):
    text = path.read_text("utf-8")
    if path.suffix != ".jsonl":
        return {path.name: [text[at : at + PAGE_CHARS] for at in range(0, len(text), PAGE_CHARS)]}
    results = defaultdict(list)
    for call in map(json.loads, filter(None, text.split("\n"))):
        results[call["tool"]].append(call["output"] or "")
    return results


def definition_errors(path, encode):
    errors = {}
    for line in map(json.loads, path.read_text("utf-8").splitlines()):
        tools, _ = read_definitions(line.get("functions") or line["result"]["tools"])
        for name, description, schema, _ in tools:
            sent = {"name": name, "description": description, "parameters": schema}
            text = json.dumps(sent, ensure_ascii=False, separators=(",", ":"))
            errors[text] = size_of(name, description, schema)[1] / len(encode(text)) - 1
    return list(errors.values())


def result_errors(path, encode):
    errors = []
    for results in results_by_tool(path).values():
        if (right := sum(len(encode(result)) for result in results)) >= LEAST_TOKENS:
            errors.append(sum(map(estimate_tokens, results)) / right - 1)
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--encoding", default="o200k_base")
    parser.add_argument("--definitions", action="store_true")
    options = parser.parse_args()
    encode = tiktoken.get_encoding(options.encoding).encode_ordinary
    for path in options.files:
        errors = (definition_errors if options.definitions else result_errors)(path, encode)
        sizes = list(map(abs, errors))
        print(
            f"{path.name}: {len(errors)} tools, {sum(size <= 0.25 for size in sizes)} within 25%, "
            f"median error {statistics.median(sizes):.0%}, worst {max(errors, key=abs):+.0%}"
        )


if __name__ == "__main__":
    main()
