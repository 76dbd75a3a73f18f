"""The anthropic package's Messages, also on Bedrock, Vertex and Foundry."""

from tooltrace._rules.messages import anthropic
from tooltrace.integrations._model_sdks.stainless import watch
from tooltrace.integrations._patcher import Hooks

_hooks = Hooks("anthropic")
watch(_hooks, "anthropic", {"/v1/messages": anthropic})
