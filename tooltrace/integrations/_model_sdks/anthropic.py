"""The anthropic package's Messages, also on Bedrock, Vertex and Foundry."""

from tooltrace._rules.messages import anthropic
from tooltrace.integrations._model_sdks.stainless import add_client_hooks
from tooltrace.integrations._patcher import Hooks

_hooks = Hooks("anthropic")
add_client_hooks(_hooks, "anthropic", {"/v1/messages": anthropic})
