"""Turns a skill into the files of an Agent Skills folder that needs only Python to run."""

import ast
import binascii
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.keys import Keys
from agent_repl.keys.marks import MASK_PREFIX, STAND_IN, STAND_IN_PREFIX
from agent_repl.skills.folders import folder_name, templates
from agent_repl.skills.folders.manifest import front_matter
from agent_repl.skills.folders.scripts import REQUIREMENTS_BLOCK, is_main_block

if TYPE_CHECKING:
    from agent_repl.skills.actions import Bundle

VARIABLES_READ = r"""(?x)
    (?: (?:environ\[|environ\.get\(|getenv\(|ask_key\()\s*["'] | ["'](?=[A-Z\d_]+_API_KEY["']) )
    (\w+)["']
"""
NAMING = r"\w+\.__(name|qualname|annotations)__ = "  # says what a function is, and holds no data


def folder_contents(bundle: "Bundle", keys: Keys) -> dict[str, bytes]:
    skill = bundle.skill
    if unportable := sorted(set(bundle.helpers) - set(templates.HELPERS)):
        raise Failure(
            f"{skill.name} cannot be exported: it uses {', '.join(unportable)}, "
            "which only agent-repl provides."
        )
    source = keys.mask(bundle.source)
    masked = source.count(MASK_PREFIX) > bundle.source.count(MASK_PREFIX)
    if masked or MASK_PREFIX in "".join(data_in(bundle)) or _has_encoded_stand_in(source):
        raise Failure(
            f"{skill.name} cannot be exported: it holds a key, or a value made from one. "
            "Have it read os.environ when it is called."
        )
    packages = sorted({*bundle.packages, *["openai"] * ("llm" in bundle.helpers)})
    requirements = templates.REQUIREMENTS.format(packages=json.dumps(packages))
    preamble = [templates.fallback(helper) for helper in sorted(bundle.helpers)]
    if skill.name in {*sys.stdlib_module_names, *bundle.modules}:
        preamble.insert(0, templates.UNSHADOW)
    if re.search(STAND_IN, source):
        source = _with_keys_from_environment(source)
        preamble.append("from os import environ as _environ\n")
    future, source = _as_one_module(source)
    parts = [
        requirements + future,
        *preamble,
        source,
        f"__all__ = [{json.dumps(skill.name, ensure_ascii=False)}]",
        templates.MAIN.format(name=skill.name),
    ]
    script = "\n\n".join(part.strip("\n") + "\n" for part in parts)
    files = {
        "SKILL.md": _without_stand_ins(keys.mask(_manifest(bundle, packages, script))),
        f"scripts/{skill.name}.py": script,
        f"tests/test_{skill.name}.py": requirements + templates.TEST.format(name=skill.name),
    }
    return {name: text.encode() for name, text in files.items()}


def data_in(bundle: "Bundle") -> list[str]:
    """The statements that give the export its data, the longest first."""
    lines = _without_stand_ins(bundle.source).split("\n")
    statements = [
        "\n".join(lines[node.lineno - 1 : node.end_lineno])
        for node in ast.parse(bundle.source).body
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr)
        and any(isinstance(it, ast.Constant) and it.value is not None for it in ast.walk(node))
        and not re.match(NAMING, lines[node.lineno - 1])
        and not isinstance(node.value, ast.Lambda)
    ]
    return sorted(statements, key=len, reverse=True)


def _has_encoded_stand_in(source: str) -> bool:
    """As in a Basic authentication header, which works only through the gate."""
    for token in re.findall(r"[A-Za-z0-9+/]{24,}={0,2}", source):
        with suppress(binascii.Error):
            if STAND_IN_PREFIX.encode() in binascii.a2b_base64(token):
                return True
    return False


def _manifest(bundle: "Bundle", packages: list[str], script: str) -> str:
    skill = bundle.skill
    call = skill.name + skill.signature
    summary = skill.doc.strip().partition("\n\n")[0].partition(">>>")[0].strip()
    needs = [f"- The package `{package}`." for package in packages] + [
        f"- The environment variable `{name}`."
        for name in sorted(set(re.findall(VARIABLES_READ, script)))
    ]
    described = "\n".join(f"    {line}".rstrip() for line in [call, "", *skill.doc.splitlines()])
    head = front_matter(folder_name(skill.name), summary or f"Python code: {call}.")
    return head + templates.INSTRUCTIONS.format(
        name=skill.name, described=described.rstrip(), needs="\n".join(["- Python 3.11+.", *needs])
    )


def _as_one_module(source: str) -> tuple[str, str]:
    """The `__future__` imports, and the rest.

    Another folder's script may be part of it, and must not bring its command line or PEP 723 block.
    """
    lines = source.split("\n")
    future: list[str] = []
    for node in reversed(ast.parse(source).body):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            future.append(ast.unparse(node) + "\n")
        elif not is_main_block(node):
            continue
        del lines[node.lineno - 1 : node.end_lineno]
    return "".join(dict.fromkeys(future)), re.sub(REQUIREMENTS_BLOCK, "", "\n".join(lines))


def _without_stand_ins(text: str) -> str:
    return re.sub(STAND_IN, r"<\1>", text)


def _with_keys_from_environment(source: str) -> str:
    """A stand-in means nothing elsewhere, so each string that holds one looks its key up."""
    data = source.encode()  # the parser's columns count bytes
    line_starts = [0, *(match.end() for match in re.finditer(rb"\r\n|\r|\n", data))]
    strings = sorted(_strings(ast.parse(source)), key=lambda node: (node.lineno, node.col_offset))
    for node in reversed(strings):
        names = dict.fromkeys(re.findall(STAND_IN, ast.unparse(node)))
        if not names:
            continue
        assert node.end_lineno and node.end_col_offset
        start = line_starts[node.lineno - 1] + node.col_offset
        end = line_starts[node.end_lineno - 1] + node.end_col_offset
        value = node.value if isinstance(node, ast.Constant) else None
        if isinstance(value, str) and (whole := re.fullmatch(STAND_IN, value)):
            lookup = f'_environ["{whole[1]}"]'
        else:
            prefix, encode = ("b", ".encode()") if isinstance(value, bytes) else ("", "")
            lookup = f"({ast.unparse(node)})" + "".join(
                f'.replace({prefix}"<{name}>", _environ["{name}"]{encode})' for name in names
            )
        data = data[:start] + f"({lookup})".encode() + data[end:]
    return _without_stand_ins(data.decode())


def _strings(tree: ast.AST) -> Iterator[ast.Constant | ast.JoinedStr]:
    """The outermost literals, but for docstrings and patterns, which cannot be computed."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr):
            if not isinstance(tree, ast.Expr):
                yield node
        elif not isinstance(node, ast.pattern):
            yield from _strings(node)
