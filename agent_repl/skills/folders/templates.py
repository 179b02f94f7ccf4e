"""The fixed text in an exported skill's folder."""

import textwrap

REQUIREMENTS = """\
# /// script
# requires-python = ">=3.11"
# dependencies = {packages}
# ///
"""

INSTRUCTIONS = """
# {name}

{described}

## Use

Import `{name}` from `scripts/{name}.py`, or run it:

```sh
uv run scripts/{name}.py ARGUMENT NAME=ARGUMENT
```

An argument is read as a Python literal if it is one, unless its parameter is a `str`. The result
is printed.
`uv run tests/test_{name}.py` checks the examples in the docstrings. With the packages installed,
`python` can stand for `uv run`.

## Needs

{needs}
"""

UNSHADOW = """\
if __name__ == "__main__":
    import sys

    if not sys.flags.safe_path:
        del sys.path[0]  # or importing the module that has this file's name would find this file
"""

MAIN = """
def _run_from_command_line(target):
    import ast
    import asyncio
    import inspect
    import sys

    try:
        signature = inspect.signature(target)
    except ValueError:  # as for an exception class
        signature = inspect.signature(lambda *arguments: None)
    parameters = signature.parameters
    usage = f"Usage: {name}.py ARGUMENT NAME=ARGUMENT, to call {name}{{signature}}"
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(usage, inspect.getdoc(target) or "", sep="\\n\\n")
        return

    def parse(text, parameter):
        kind = parameter.annotation
        if kind is parameter.empty:
            kind = type(parameter.default)
        if kind in (str, str | None, "str", "str | None"):
            return text
        try:
            return ast.literal_eval(text.title() if text in ("true", "false") else text)
        except (SyntaxError, TypeError, ValueError):
            return text

    takes_any_name = any(it.kind is it.VAR_KEYWORD for it in parameters.values())
    arguments, keywords = [], {{}}
    for word in sys.argv[1:]:
        key, equals, text = word.partition("=")
        if equals and (key in parameters or (takes_any_name and key.isidentifier())):
            keywords[key] = text
        elif word.startswith("--") and key[2:].replace("-", "_").isidentifier():
            sys.exit(f"There is no option {{key}}. {{usage}}")
        else:
            arguments.append(word)
    try:
        call = signature.bind(*arguments, **keywords)
    except TypeError as error:
        sys.exit(f"Wrong arguments: {{error}}. {{usage}}")
    for name, given in call.arguments.items():
        if isinstance(given, tuple):
            call.arguments[name] = tuple(parse(it, parameters[name]) for it in given)
        elif isinstance(given, dict):
            call.arguments[name] = {{key: parse(it, parameters[name]) for key, it in given.items()}}
        else:
            call.arguments[name] = parse(given, parameters[name])
    result = target(*call.args, **call.kwargs)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    if result is not None:
        print([*result] if inspect.isgenerator(result) else result)


if __name__ == "__main__":
    _run_from_command_line({name})
"""

TEST = '''\
"""Runs the examples in the docstrings of scripts/{name}.py."""

import doctest
import importlib.util
import pathlib
import sys


def test_examples():
    path = pathlib.Path(__file__).resolve().parent.parent / "scripts" / "{name}.py"
    spec = importlib.util.spec_from_file_location("exported_skill", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(module, optionflags=flags)
    print(f"{{attempted - failed}} of {{attempted}} examples pass.")
    assert not failed


if __name__ == "__main__":
    test_examples()
'''

# What stands in for each of the agent's helpers where there is no agent.
HELPERS = {
    "ask_key": """\
def ask_key(name, host):
    import os

    if name not in os.environ:
        raise RuntimeError(f"Set the environment variable {name} to your key for {host}.")
    return os.environ[name]
""",
    "cite": """\
def cite(url, title=""):
    import sys

    print("Source:", url, title, file=sys.stderr)
""",
    "install": """\
def install(*packages):
    return "Install these yourself: " + " ".join(packages)
""",
    "llm": """\
def llm(prompt):
    import os

    import openai

    client = openai.OpenAI(api_key=os.environ["OPENAI_API_KEY"])
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model=os.environ["OPENAI_MODEL"], messages=messages)
    return reply.choices[0].message.content
""",
    "show": """\
def show(picture):
    picture.show() if hasattr(picture, "show") else print(picture)
""",
}


def fallback(helper: str) -> str:
    """The source that defines a helper for an export, unless the agent's own is there."""
    return f"try:\n    {helper}\nexcept NameError:\n\n{textwrap.indent(HELPERS[helper], '    ')}"
