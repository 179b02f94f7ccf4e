"""Settings: flags win over the environment, which wins over `config.toml`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from agent_repl.errors import Failure, UsageError
from agent_repl.providers import EFFORTS, PROVIDERS, Effort

SandboxKind = Literal["auto", "bubblewrap", "landlock", "seatbelt", "container", "restricted"]
Count = Annotated[int, Meta(gt=0)]
Amount = Annotated[float, Meta(gt=0, le=1e9)]

USUAL_TIMEOUT = 120.0
ENVIRONMENT_PREFIX = "AGENT_REPL_"
LISTS = ("allow_read", "allow_write", "allow_host", "allow_key", "env", "publish", "tool_files")
GRANTS = (*LISTS, "mcp")  # a sealed agent has only those that it is given itself


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise Failure("The current folder no longer exists. Change to another.") from None


TRUSTED_TOOLS = "trusted-tools.json"  # in the home
ROUTINES = "routines/routines.json"
SAVED_SERVERS = "mcp.json"


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings in force, as docs/settings.md lists them. A change makes a new object."""

    home: Path
    workspace: Path = field(default_factory=_current_folder)
    project: str | None = None
    model: str | None = None
    subagent_model: str | None = None
    base_url: str | None = None
    provider_urls: dict[str, str] = {}
    discover: bool = True
    effort: Effort | None = None
    max_output_tokens: Count | None = None
    system: str = ""
    sandbox: SandboxKind = "auto"
    allow_read: tuple[Path, ...] = ()
    allow_write: tuple[Path, ...] = ()
    allow_host: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    allow_key: tuple[str, ...] = ()
    publish: tuple[Annotated[int, Meta(gt=0, le=65535)], ...] = ()
    allow_install: bool = False
    approve: bool = False
    sealed: bool = False
    scheduler: Literal["auto", "systemd", "cron", "launchd", "none"] = "auto"
    checkpoints: bool = True
    checkpoint_mb: Count = 1024
    values_mb: Count = 20480
    timeout: Amount | None = None
    memory_mb: Count = 4096
    max_steps: Count = 100
    max_cost: Amount | None = None
    context_window: Count | None = None
    trace: bool = False
    vi_keys: bool = False
    tool_files: tuple[Path, ...] = ()
    mcp_servers: dict[str, Any] = field(default_factory=dict, name="mcpServers")

    def cell_limit(self, asked: float | None = None) -> float:
        """The seconds that a cell gets. It may ask for any, up to the user's `timeout`."""
        limit = asked or self.timeout or USUAL_TIMEOUT
        return min(limit, self.timeout or limit)


def load_settings(**given: Any) -> Settings:
    """Combine the three sources. A value of None in `given` counts as not given."""
    given = {name: value for name, value in given.items() if value is not None}
    home = _private_home(given.pop("home", None))
    config = home / "config.toml"
    values: dict[str, Any] = {"home": home}
    layers = (
        (_read_config(config), home, lambda key: f"{config}: {key}"),
        (_read_environment(), Path(), lambda key: ENVIRONMENT_PREFIX + key.upper()),
        (given, Path(), lambda key: "--" + key.replace("_", "-")),
    )
    for layer, base, place in layers:
        # A model chosen in a higher layer must not be sent to a lower layer's server.
        if "base_url" in values.keys() - layer.keys() and _names_provider(layer.get("model")):
            del values["base_url"]
        for key, value in layer.items():
            if given.get("sealed") and layer is not given and key.startswith(GRANTS):
                continue
            name, checked = _check(key, value, base, place(key))
            values[name] = values.get(name, ()) + checked if name in LISTS else checked
    return Settings(**values)


def check_variable(entry: str) -> str:
    """An entry of `env`. No message quotes it, since it may hold a credential."""
    name = entry.partition("=")[0]
    if not (name.isascii() and name.isidentifier()) or "\0" in entry:
        raise UsageError("Give NAME or NAME=VALUE, where NAME has letters, digits and _.")
    return entry


def _names_provider(model: object) -> bool:
    return isinstance(model, str) and model.partition(":")[0].lower() in PROVIDERS


def _private_home(given: str | Path | None) -> Path:
    chosen = given or os.environ.get(ENVIRONMENT_PREFIX + "HOME")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_data_dir("agent-repl")
    home = Path(chosen).expanduser().resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = home.stat()
        if status.st_mode & 0o077 and status.st_uid == os.geteuid():
            home.chmod(0o700)
    except OSError as error:
        raise Failure(f"Cannot use {home} as the agent's home: {error.strerror}.") from None
    if not os.access(home, os.R_OK | os.X_OK):
        raise Failure(f"Cannot use {home} as the agent's home: it is another user's.")
    return home


def _read_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    import tomllib

    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path}: {error}") from None
    if "home" in config:
        raise UsageError(f"{path}: home: set {ENVIRONMENT_PREFIX}HOME instead.")
    return {key.replace("-", "_"): value for key, value in config.items()}


def _read_environment() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in Settings.__struct_fields__:
        if name != "home" and (text := os.environ.get(ENVIRONMENT_PREFIX + name.upper())):
            found[name] = [part.strip() for part in text.split(",")] if name in LISTS else text
    return found


def _check(key: str, value: Any, base: Path, place: str) -> tuple[str, Any]:
    name = "mcp_servers" if key == "mcpServers" else key
    if name not in Settings.__annotations__:
        import difflib

        close = difflib.get_close_matches(name, Settings.__struct_fields__, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(f"{place}: there is no such setting.{hint}")

    def to_path(_kind: type, text: Any) -> Path:
        return (base / Path(text).expanduser()).resolve()

    if name == "effort" and value not in EFFORTS:
        raise UsageError(f"{place}: the levels are {', '.join(EFFORTS)}.")
    try:
        kind = Settings.__annotations__[name]
        checked = msgspec.convert(value, kind, strict=False, dec_hook=to_path)
        if name == "allow_host":
            from agent_repl.hosts import parse_host

            checked = tuple(str(parse_host(text, wildcards=True)) for text in checked)
        elif name == "env":
            checked = tuple(map(check_variable, checked))
        elif name in ("allow_read", "allow_write"):  # code uses a link's name, not its target's
            typed = (Path(os.path.abspath(base / Path(text).expanduser())) for text in value)
            checked = tuple(dict.fromkeys([*checked, *typed]))
    except (msgspec.ValidationError, UsageError) as error:
        problem = str(error).replace(" | null", "").rstrip(".")  # no user can write a null
        raise UsageError(f"{place}: {problem}.") from None
    return name, checked
