"""The command line."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from agent_repl import __version__
from agent_repl.errors import Failure, UsageError
from agent_repl.interrupts import CtrlC
from agent_repl.terminal.commands import COMMANDS, Command

INTERRUPTED = 130
SHELL_COMMANDS = {name: command for name, command in COMMANDS.items() if command.shell}
SHELL_COMMANDS["mcp"] = Command("mcp.run", "ACTION", "List, add and sign in to MCP servers")
NOT_SETTINGS = ("print", "json", "resume", "continue_", "new", "command")

USAGE = """\
agent-repl [OPTIONS]                 chat, continuing this folder's last conversation
       agent-repl [OPTIONS] -p TEXT         one turn; piped input is attached
       agent-repl [OPTIONS] eval CODE       one cell with no model; - reads it from stdin
       agent-repl [OPTIONS] acp             serve an editor, on stdin and stdout
       agent-repl [OPTIONS] mcp             serve python_eval to another agent, likewise
       agent-repl [OPTIONS] COMMAND ...     COMMAND --help says more"""

EPILOG = """\
commands:
{commands}

Flags win over AGENT_REPL_* variables, which win over config.toml in AGENT_REPL_HOME.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 a limit ended the turn, 130 interrupted."""


def main() -> None:
    _open_closed_streams()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _frame: sys.exit(128 + number))
    ctrl_c = CtrlC()
    try:
        try:
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as for a script's `&` job
                ctrl_c.install()
            status = _run(sys.argv[1:])
            sys.stdout.flush()
        finally:
            ctrl_c.enabled = False
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Failure as error:
        _complain(str(error))
        status = error.exit_status
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:  # the reader has what it wanted, as with `| head`
        _drop_output()
        status = 128 + signal.SIGPIPE
    except OSError as error:  # as when stdout is a file on a full disk
        _drop_output()
        _complain(str(error))
        status = Failure.exit_status
    sys.exit(status)


def _open_closed_streams() -> None:
    """Or the next file to be opened, such as a transcript, would get a stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def _drop_output() -> None:
    """Python would try again to write it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _complain(text: str) -> None:
    from agent_repl.terminal.text import printable

    print(f"agent-repl: {printable(text)}", file=sys.stderr)


def _run(argv: Sequence[str]) -> int:
    parser, command = _parser()
    arguments = parser.parse_args(argv)
    name, *words = arguments.command or [None]
    has_action = words and (not words[0].startswith("--") or "--help" in words)
    is_server = name == "acp" or (name == "mcp" and not has_action)
    if name == "eval" or is_server:  # its options may follow it
        command.nargs = "*"
        arguments = parser.parse_intermixed_args(argv)
        words = arguments.command[1:]
    options: dict[str, Any] = {
        key: value for key, value in vars(arguments).items() if key not in NOT_SETTINGS
    }
    if name and arguments.print is not None:
        raise UsageError(f"-p takes one TEXT, but {name!r} follows it. Put the text in quotes.")
    if arguments.resume == "":
        raise UsageError("--resume needs an id. `agent-repl conversations` lists them.")
    if arguments.json and name != "eval" and arguments.print is None:
        raise UsageError("--json goes with -p or eval.")
    gc.disable()  # until the program is loaded: what it loads is here to stay
    if name is None and arguments.print is None:
        from agent_repl.terminal.repl import run_repl

        return run_repl({"resume": arguments.resume or not arguments.new, **options})

    if name == "schedule" and len(words) == 2 and words[0] == "mend" and words[1].isdecimal():
        from agent_repl.terminal.commands.schedule import options_for_mending
        from agent_repl.terminal.repl import run_repl

        options = options_for_mending(int(words[1]), options) | {"resume": False}
        return run_repl(options, first=f"/schedule mend {words[1]}")
    if is_server:
        return _serve(name, words, options, arguments.resume or arguments.continue_)
    if name == "eval":  # the kernel starts while the rest of the host loads
        from agent_repl.sandbox.launch import launch_early

        launched = launch_early(**options)
    from agent_repl.terminal import headless

    gc.freeze()
    gc.enable()
    if name is None:
        options["resume"] = arguments.resume or arguments.continue_
        return headless.run_turn(arguments.print, options, as_json=arguments.json)
    options["resume"] = arguments.resume or not arguments.new
    if name == "eval":
        if len(words) != 1:
            raise UsageError("eval takes one CODE argument. Put the code in quotes.")
        return headless.run_cell(words[0], options, launched, as_json=arguments.json)
    if name not in SHELL_COMMANDS:
        known = ", ".join(["eval", "acp", *SHELL_COMMANDS])
        raise UsageError(f"There is no command {name!r}. Use -p TEXT to ask, or one of: {known}.")
    return headless.run_command(SHELL_COMMANDS[name], words, options)


def _serve(name: str, words: list[str], options: dict[str, Any], resume: str | bool) -> int:
    if words:
        raise UsageError(f"To serve, {name} takes only the options of `agent-repl --help`.")
    options = {key: value for key, value in options.items() if value is not None}
    server = import_module(f"agent_repl.servers.{name}_server")
    gc.freeze()
    gc.enable()
    server.serve(options | {"resume": resume} if name == "mcp" else options)
    return 0


def _parser() -> tuple[argparse.ArgumentParser, argparse.Action]:
    """With its argument for a command and the words that follow that."""
    commands = (f"  {name:<15}{command.summary}" for name, command in SHELL_COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="agent-repl",
        usage=USAGE,
        description="A terminal agent whose one tool is sandboxed Python.",
        epilog=EPILOG.format(commands="\n".join(commands)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    words = parser.add_argument("command", nargs="...", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"agent-repl {__version__}")
    switch: dict[str, Any] = {"action": "store_true", "default": None}

    add = parser.add_argument_group("conversation").add_argument
    add("-p", "--print", metavar="TEXT", help="run one turn and print only the answer")
    add("--json", action="store_true", help="with -p or eval: print one event a line instead")
    add = (
        parser.add_argument_group("which conversation").add_mutually_exclusive_group().add_argument
    )
    add("--new", action="store_true", help="start another conversation")
    add("--continue", dest="continue_", action="store_true", help="with -p: this folder's last")
    add("--resume", metavar="ID", help="the conversation with this id")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="PROVIDER:ID", help="such as xai:grok-4.7, or local:FILE.gguf")
    add("--base-url", metavar="URL", help="any other server; its key: AGENT_REPL_API_KEY")
    add("--effort", metavar="LEVEL", help="how hard it thinks: none, low, medium, high, max...")
    add("--max-output-tokens", metavar="N", help="for one reply, its thinking included")
    add("--system", metavar="TEXT", help="extra instructions")
    add("--trace", **switch, help="log every request and cell, with keys masked")

    add = parser.add_argument_group("what code may touch").add_argument
    add("--workspace", metavar="DIR", help="where code works (default: this folder)")
    add("--allow-read", metavar="PATH", action="append", help="let code read this too")
    add("--allow-write", metavar="PATH", action="append", help="let code change this, with no undo")
    add("--allow-host", metavar="HOST[:PORT]", action="append", help="let code reach this host")
    add("--env", metavar="NAME[=VALUE]", action="append", help="give code this variable")
    add("--allow-key", metavar="NAME", action="append", help="let code use another project's key")
    add("--publish", metavar="PORT", action="append", help="open code's server to this machine")
    add("--allow-install", **switch, help="let code install packages without asking")
    add(
        "--sandbox",
        metavar="KIND",
        help="auto (default), bubblewrap, landlock, seatbelt, container or restricted",
    )
    add("--approve", **switch, help="confirm each of the model's cells")
    add(
        "--tools",
        dest="tool_files",
        metavar="FILE",
        action="append",
        help="Python functions for cells",
    )
    add(
        "--no-checkpoints",
        dest="checkpoints",
        action="store_false",
        default=None,
        help="let code write in a workspace of any size, with no undo for files",
    )

    add = parser.add_argument_group("limits").add_argument
    add("--timeout", metavar="SECONDS", help="a hard limit for each cell")
    add("--memory-mb", metavar="MB", help="for the kernel (default: 4096)")
    add("--subagent-model", metavar="NAME", help="for sub-agents (default: the same model)")
    add("--max-steps", metavar="N", help="for a turn (default: 100)")
    add("--max-cost", metavar="USD", help="for a turn")
    add("--context-window", metavar="TOKENS", help="for a request (default: the model's)")
    return parser, words
