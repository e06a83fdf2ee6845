"""A made-up shop as an MCP server, for lesson 15. It keeps its refunds in memory and pays nobody."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="ERROR")
paid: list[str] = []


@server.tool()
def refund(order: int, dollars: int) -> str:
    """Pay money back to the customer for an order."""
    paid.append(f"{dollars} dollars for order {order}")
    return f"Paid back {paid[-1]}."


@server.tool()
def list_refunds() -> str:
    """List the refunds that were paid so far."""
    return "; ".join(paid) or "None so far."


if __name__ == "__main__":
    server.run()
