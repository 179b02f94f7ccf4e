"""The files that the user's other tools run unasked, relative to a folder that code can write."""

VENV = ".venv"
PROTECTED = (
    ".git/hooks",
    ".git/config",
    ".git/config.worktree",
    ".git/commondir",
    ".githooks",
    ".husky",
    ".envrc",
    ".vscode/tasks.json",
    ".mcp.json",
    VENV,
)
