"""The anthropic package's Messages, also on Bedrock, Vertex and Foundry."""

from tooltrace._rules.messages import anthropic
from tooltrace.integrations._patcher import Hooks
from tooltrace.integrations._stainless import watch

_hooks = Hooks("anthropic")
watch(_hooks, "anthropic", {"/v1/messages": anthropic})
