"""Models behind HTTP: OpenAI-compatible servers directly, and every other provider through litellm."""
