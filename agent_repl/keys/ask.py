"""`ask_key`, as cells call it."""

from agent_repl.errors import Failure
from agent_repl.keys.consent import how_to_allow
from agent_repl.keys.editing import EditableKeyring
from agent_repl.keys.services import PROVIDER_VARIABLES
from agent_repl.keys.validation import check_hosts, check_name
from agent_repl.user import YES_OR_NO, Question, confirm


def ask_key(keys: EditableKeyring, name: str, host: str) -> str:
    """Code names the host, so a key that is already stored goes there only if the user agrees."""
    (host,) = check_hosts([str(host)])
    key = keys.get(check_name(str(name)))
    if key.provider if key else name in PROVIDER_VARIABLES:
        raise Failure(f"{name} is a model provider's key, which code never gets. Use another name.")
    if key and not keys.may_use(key):
        key = next((it for it in keys.namesakes(key) if host in it.hosts), None)
        question = f"Let this project send {name} (pasted in {key and key.project}) to {host}?"
        answer = key and keys.user.ask(Question(question, YES_OR_NO))
        if key and answer is None:
            raise Failure(f"{name} belongs to another project. {how_to_allow([key])}")
        key = keys.share(key) if key and answer == "yes" else None
    if key is None:
        prompt = Question(f"Paste {name}. It will be sent only to {host}:", hidden=True)
        if not (secret := keys.user.ask(prompt)):
            raise Failure(
                "The user gave no key. They can add it with: "
                f"agent-repl keys add {name} --host {host}"
            )
        key = keys.add(name, secret, [host], project=keys.project)
        keys.notify(f"Stored {key.name} {key.purpose}.")
    elif host not in key.hosts:
        known = f"{name} is for {', '.join(key.hosts)}. " if key.hosts else ""
        if not confirm(keys.user, f"{known}Let {name} be sent to {host}?"):
            raise Failure(
                f"{name} is not for {host}. The user can allow it with: "
                f"agent-repl keys bind {name} {host}"
            )
        keys.bind(name, host)
    return key.stand_in
