"""The API path and the key variable of each known OpenAI-compatible service."""

import os
from dataclasses import dataclass

import httpx

from evoproc.common.errors import InputError
from evoproc.models.providers.transport import is_in_domain, is_public_host, parse_url


@dataclass(frozen=True)
class Service:
    path: str = "/v1"  # for a host that is given without one
    key_variable: str | None = None  # read by default, so set only for the service's own domain
    key_header: str | None = None


_AZURE = Service("/openai/v1", "AZURE_OPENAI_API_KEY", key_header="api-key")
_BY_DOMAIN = {
    "api.openai.com": Service("/v1", "OPENAI_API_KEY"),
    "api.anthropic.com": Service("/v1", "ANTHROPIC_API_KEY"),
    # Other subdomains of azure.com, such as cloudapp.azure.com, are any customer's machines.
    "openai.azure.com": _AZURE,
    "cognitiveservices.azure.com": _AZURE,
    "services.ai.azure.com": _AZURE,
    "generativelanguage.googleapis.com": Service("/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter.ai": Service("/api/v1", "OPENROUTER_API_KEY"),
    "mistral.ai": Service("/v1", "MISTRAL_API_KEY"),
    "deepseek.com": Service("/v1", "DEEPSEEK_API_KEY"),
    "ollama.com": Service("/v1", "OLLAMA_API_KEY"),
}


def get_service(url: httpx.URL) -> Service:
    for domain, service in _BY_DOMAIN.items():
        if is_in_domain(url, domain):
            return service
    # Azure's gateways have domains of their own, and take its path and header.
    is_gateway = "api-version" in url.params or is_in_domain(url, "azure.com")
    return Service(_AZURE.path, key_header=_AZURE.key_header) if is_gateway else Service()


def resolve_base_url(host: str | None) -> httpx.URL:
    """Return the URL under which `host` has /models and /chat/completions."""
    text = host or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com"
    url = parse_url(text)
    if "://" not in text and is_public_host(url):
        url = parse_url(f"https://{text}")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return url.copy_with(path=path or get_service(url).path)


def get_key_variable(url: httpx.URL, api_key_env: str | None) -> str | None:
    """Return `api_key_env`, else the variable of the service that owns `url`, else None."""
    service_variable = get_service(url).key_variable
    if service_variable and url.scheme != "https":
        raise InputError(f"{url.host} must be reached over https; http would expose its key")
    return api_key_env or service_variable
