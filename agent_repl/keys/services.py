"""The services whose keys are known by their shape or their variable, and the hosts they go to."""

from typing import NamedTuple


class Service(NamedTuple):
    """A service whose keys are recognised: one of `prefixes`, then a match of `rest`.

    `title` is what people call it, and `provider` is set if it serves models. If it has no `hosts`,
    the user names one at the key's first use.
    """

    title: str
    name: str
    hosts: tuple[str, ...]
    prefixes: tuple[str, ...]
    rest: str
    provider: str | None = None


def _row(
    title: str, name: str, hosts: str, prefixes: str, rest: str, provider: str | None = None
) -> Service:
    return Service(title, name, tuple(hosts.split()), tuple(prefixes.split()), rest, provider)


_WORD = r"[\w-]{20,}"
_PLAIN = r"[A-Za-z0-9]{20,}"
_DOTTED = r"[\w-]{16,}(?:\.[\w-]{6,})+"
_GEMINI = "generativelanguage.googleapis.com"
_GITHUB = "api.github.com github.com uploads.github.com raw.githubusercontent.com"

# The longest prefix that fits wins. Where services share it, the user says which one is meant.
SERVICES = (
    _row("xAI|Grok", "XAI_API_KEY", "api.x.ai", "xai-", _WORD, "xai"),
    _row(
        "OpenAI",
        "OPENAI_API_KEY",
        "api.openai.com",
        "sk- sk-proj- sk-svcacct- sk-admin-",
        _WORD,
        "openai",
    ),
    _row("DeepSeek", "DEEPSEEK_API_KEY", "api.deepseek.com", "sk-", _WORD, "deepseek"),
    _row("OpenRouter", "OPENROUTER_API_KEY", "openrouter.ai", "sk-or-", _WORD, "openrouter"),
    _row(
        "Anthropic|Claude", "ANTHROPIC_API_KEY", "api.anthropic.com", "sk-ant-", _WORD, "anthropic"
    ),
    _row("Gemini", "GEMINI_API_KEY", _GEMINI, "AIza AQ.", r"[\w-]{30,}", "gemini"),
    _row("Maps", "GOOGLE_MAPS_API_KEY", "maps.googleapis.com", "AIza", r"[\w-]{30,}"),
    _row("YouTube", "YOUTUBE_API_KEY", "www.googleapis.com", "AIza", r"[\w-]{30,}"),
    _row("Groq", "GROQ_API_KEY", "api.groq.com", "gsk_", _PLAIN, "groq"),
    _row("Perplexity", "PERPLEXITY_API_KEY", "api.perplexity.ai", "pplx-", _WORD),
    _row("Brave", "BRAVE_API_KEY", "api.search.brave.com", "BSA", r"[\w-]{20,48}"),
    _row("Tavily", "TAVILY_API_KEY", "api.tavily.com", "tvly-", _WORD),
    _row("Firecrawl", "FIRECRAWL_API_KEY", "api.firecrawl.dev", "fc-", r"[0-9a-f]{32}"),
    _row("GitHub", "GITHUB_TOKEN", _GITHUB, "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    _row("GitLab", "GITLAB_TOKEN", "gitlab.com", "glpat-", r"[\w-]{20,}(?:\.\w{2}\.\w{7,})?"),
    _row("Slack", "SLACK_TOKEN", "slack.com", "xoxb- xoxp- xoxa- xoxr- xoxs- xapp-", _WORD),
    _row(
        "Stripe", "STRIPE_API_KEY", "api.stripe.com", "sk_live_ sk_test_ rk_live_ rk_test_", _PLAIN
    ),
    _row("Clerk", "CLERK_SECRET_KEY", "api.clerk.com", "sk_live_ sk_test_", r"[A-Za-z0-9]{20,90}"),
    _row("Stripe webhook", "STRIPE_WEBHOOK_SECRET", "", "whsec_", r"[A-Za-z0-9+/]{24,}=*"),
    _row("Hugging Face", "HF_TOKEN", "huggingface.co router.huggingface.co", "hf_", _PLAIN),
    _row("Replicate", "REPLICATE_API_TOKEN", "api.replicate.com", "r8_", r"[A-Za-z0-9]{30,}"),
    _row("Notion", "NOTION_TOKEN", "api.notion.com", "ntn_ secret_", r"[A-Za-z0-9]{43,46}"),
    _row("Linear", "LINEAR_API_KEY", "api.linear.app", "lin_api_", _PLAIN),
    _row("Airtable", "AIRTABLE_TOKEN", "api.airtable.com", "pat", r"[A-Za-z0-9]{14}\.[0-9a-f]{64}"),
    _row("Figma", "FIGMA_TOKEN", "api.figma.com", "figd_", _WORD),
    _row("SendGrid", "SENDGRID_API_KEY", "api.sendgrid.com", "SG.", _DOTTED),
    _row("Resend", "RESEND_API_KEY", "api.resend.com", "re_", r"[A-Za-z0-9]{8}_[A-Za-z0-9]{24}"),
    _row("DigitalOcean", "DIGITALOCEAN_TOKEN", "api.digitalocean.com", "dop_v1_ doo_v1_", _PLAIN),
    _row("Netlify", "NETLIFY_AUTH_TOKEN", "api.netlify.com", "nfp_", _PLAIN),
    _row("Supabase", "SUPABASE_ACCESS_TOKEN", "api.supabase.com", "sbp_", _PLAIN),
    _row("Supabase project", "SUPABASE_SECRET_KEY", "", "sb_secret_", _WORD),
    _row("Postman", "POSTMAN_API_KEY", "api.postman.com api.getpostman.com", "PMAK-", _WORD),
    _row("Mapbox", "MAPBOX_TOKEN", "api.mapbox.com", "sk.eyJ", _DOTTED),
    _row("Sentry", "SENTRY_AUTH_TOKEN", "", "sntryu_ sntrys_", r"[\w+/=]{40,}"),
    _row("Shopify", "SHOPIFY_ACCESS_TOKEN", "", "shpat_ shpss_ shpca_", _PLAIN),
    _row("Atlassian", "ATLASSIAN_API_TOKEN", "", "ATATT3", r"[\w=-]{40,}"),
    _row("Databricks", "DATABRICKS_TOKEN", "", "dapi", r"[0-9a-f]{32}(?:-\d)?"),
    _row("Docker", "DOCKER_TOKEN", "", "dckr_pat_", _WORD),
    _row("npm", "NPM_TOKEN", "", "npm_", r"[A-Za-z0-9]{36}"),
    _row("PyPI", "PYPI_TOKEN", "", "pypi-Ag", r"[\w-]{50,}"),
    _row("AWS", "AWS_ACCESS_KEY_ID", "", "AKIA ASIA", r"[A-Z0-9]{16}"),
    _row("Google OAuth", "GOOGLE_ACCESS_TOKEN", "", "ya29.", r"(?:\w\.)?[\w-]{30,}"),
    _row("Google client", "GOOGLE_CLIENT_SECRET", "", "GOCSPX-", _WORD),
    _row("JWT", "JWT", "", "eyJ", r"[\w-]{12,}\.eyJ[\w-]{8,}\.[\w-]{20,}"),
)

ALIASES = {
    "X_GROK_API_KEY": "XAI_API_KEY",
    "GH_TOKEN": "GITHUB_TOKEN",
    "STRIPE_SECRET_KEY": "STRIPE_API_KEY",
}
BY_NAME = {service.name: service for service in SERVICES}
BY_NAME |= {alias: BY_NAME[name] for alias, name in ALIASES.items()}

# Variables of the host's environment. Code gets stand-ins for OFFERED_VARIABLES, as if they were
# stored keys. PROVIDER_VARIABLES are only masked.
OFFERED_VARIABLES = ("PERPLEXITY_API_KEY", "BRAVE_API_KEY")
PROVIDER_VARIABLES = (
    *(name for name, service in BY_NAME.items() if service.provider),
    "AGENT_REPL_API_KEY",
    "GOOGLE_API_KEY",
    "LLAMA_API_KEY",
)
