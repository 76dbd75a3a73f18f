"""The openai package: Chat Completions and Responses, on any server that speaks them."""

from tooltrace._rules.messages import openai_chat, openai_responses
from tooltrace.integrations._model_sdks.stainless import add_client_hooks
from tooltrace.integrations._patcher import Hooks

_hooks = Hooks("openai")
add_client_hooks(
    _hooks, "openai", {"/chat/completions": openai_chat, "/responses": openai_responses}
)
