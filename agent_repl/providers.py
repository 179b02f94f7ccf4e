"""The table of providers. Its order is the order in which keys and servers are looked for."""

from typing import Literal, NamedTuple, get_args

WireName = Literal["chat", "responses", "messages"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
PLAIN_EFFORTS: tuple[Effort, ...] = ("none", "low", "medium", "high")
CLAUDE_EFFORTS: tuple[Effort, ...] = (*PLAIN_EFFORTS, "xhigh", "max")


class Provider(NamedTuple):
    """A service or a local server that has models.

    One with a default `model` is hosted, and needs a key unless it is a cloud, whose SDK has its
    own credentials. `price_id` is its name in genai-prices.
    `window_pages` are the addresses at which it tells the size of the context window.
    """

    name: str
    title: str
    url: str = ""
    key_variables: tuple[str, ...] = ()
    model: str = ""
    price_id: str = ""
    wire: WireName = "chat"
    efforts: tuple[Effort, ...] = EFFORTS
    window_pages: tuple[str, ...] = ()
    former_urls: tuple[str, ...] = ()
    cuts_silently: bool = False  # drops the oldest messages of a long request, with no error

    @property
    def host(self) -> str:
        return self.url.partition("://")[2].partition("/")[0]

    @property
    def hosted(self) -> bool:
        return bool(self.model)

    @property
    def needs_key(self) -> bool:
        return self.hosted and bool(self.key_variables)


_TABLE = (
    Provider(
        "xai",
        "xAI",
        "https://api.x.ai/v1",
        ("XAI_API_KEY", "X_GROK_API_KEY"),
        "grok-4.7",
        price_id="x-ai",
        efforts=PLAIN_EFFORTS,
        wire="responses",
    ),
    Provider(
        "openai",
        "OpenAI",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
        price_id="openai",
        wire="responses",
    ),
    Provider(
        "openrouter",
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-5.6",
        price_id="openrouter",
        efforts=EFFORTS[:-1],
        window_pages=("models",),
    ),
    Provider(
        "anthropic",
        "Anthropic",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        "claude-sonnet-5-6",
        price_id="anthropic",
        wire="messages",
        efforts=CLAUDE_EFFORTS,
    ),
    Provider(
        "gemini",
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY",),
        "gemini-3.8-flash",
        price_id="google",
        efforts=EFFORTS[:-2],
    ),
    Provider(
        "deepseek",
        "DeepSeek",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "deepseek-flash",
        price_id="deepseek",
    ),
    Provider(
        "groq",
        "Groq",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "openai/gpt-oss-120b",
        price_id="groq",
        efforts=PLAIN_EFFORTS,
        window_pages=("models",),
    ),
    Provider(
        "bedrock",
        "Amazon Bedrock",
        model="global.anthropic.claude-sonnet-5-6",
        price_id="aws",
        wire="messages",
        efforts=CLAUDE_EFFORTS,
    ),
    Provider(
        "vertex",
        "Vertex AI",
        model="claude-sonnet-5-6",
        price_id="google",
        wire="messages",
        efforts=CLAUDE_EFFORTS,
    ),
    Provider(
        "ollama",
        "Ollama",
        "http://127.0.0.1:11434/v1",
        efforts=PLAIN_EFFORTS,
        window_pages=("/api/ps",),
        cuts_silently=True,
    ),
    Provider(
        "llamacpp",
        "llama.cpp",
        "http://127.0.0.1:9931/v1",
        ("LLAMA_API_KEY",),
        window_pages=("/props",),
        former_urls=("http://127.0.0.1:8080/v1",),
    ),
    Provider("lmstudio", "LM Studio", "http://127.0.0.1:1234/v1", window_pages=("/api/v0/models",)),
    Provider("vllm", "vLLM", "http://127.0.0.1:8000/v1", window_pages=("models",)),
    Provider("local", "The local engine", window_pages=("/props",)),
)

PROVIDERS = {provider.name: provider for provider in _TABLE}
LOCAL = PROVIDERS["local"]
LOCAL_MODEL = "unsloth/Qwen3.5-4B-GGUF"

# Whatever --base-url names.
CUSTOM = Provider(
    "",
    "",
    key_variables=("AGENT_REPL_API_KEY",),
    window_pages=("models", "/props", "/api/ps", "/api/v0/models"),
)
