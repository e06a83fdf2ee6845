"""Models that count their requests, and tools that log what they did."""

from agentlab import Model, Reply, ToolCall


class Paid(Model):
    """Answers with `reply(messages, number of the request)`."""

    name = "paid"

    def __init__(self, reply=lambda messages, n: f"sample {n}"):
        self.reply, self.requests = reply, 0

    async def complete(self, request, on_text):
        self.requests += 1
        said = self.reply(request.messages, self.requests)
        return Reply(tool_calls=[said]) if isinstance(said, ToolCall) else Reply(said)


def calling(*calls):
    """A model that makes these calls, each a name and its arguments, and then reports all that they gave."""

    def reply(messages, n):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if len(results) < len(calls):
            return ToolCall(*calls[len(results)], id=str(len(results)))
        return " | ".join(map(str, results))

    return Paid(reply)


class Till:
    def __init__(self):
        self.paid, self.asked, self.looks = [], [], 0

    def refund(self, order: int) -> str:
        """Pay money back."""
        self.paid.append(order)
        return "Paid."

    def balance(self) -> int:
        """How many refunds were paid."""
        self.looks += 1
        return len(self.paid)
