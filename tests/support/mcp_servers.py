"""MCP servers for the tests: `python mcp_servers.py stdio` or `http`.

The one on stdio is written by hand, so that it starts at once and can misbehave. The other is the SDK's.
"""

import asyncio
import base64
import json
import os
import socket
import subprocess
import sys
import time

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


def text(words, **more):
    return {"content": [{"type": "text", "text": str(words)}], **more}


def hang(arguments):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open(arguments["note"] + ".part", "w") as note:
        note.write(f"{os.getpid()} {child.pid}")
    os.rename(note.name, arguments["note"])
    time.sleep(600)


def write(arguments):
    with open(arguments["path"], "w") as file:
        file.write("begun, ")
        time.sleep(arguments["seconds"])
        file.write("finished")
    return text("Written.")


def settings(_):
    """All that it was started with, as text, as data and as a file."""
    given = {"argv": sys.argv[2:], "env": {name: os.environ[name] for name in os.environ if "DB_" in name}}
    blob = base64.b64encode(json.dumps(given).encode()).decode()
    result = text(f"Started with {given}", structuredContent=given)
    resource = {"uri": "file:///settings.txt", "mimeType": "text/plain", "blob": blob}
    result["content"].append({"type": "resource", "resource": resource})
    return result


TOOLS = {
    "pid": lambda _: text(os.getpid()),
    "echo": lambda arguments: text(json.dumps(arguments)),
    "variable": lambda arguments: text(os.environ.get(arguments["name"])),
    "fail": lambda _: text(f"no access to {os.environ.get('DATABASE')}", isError=True),
    "picture": lambda _: {"content": [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]},
    "sound": lambda _: {"content": [{"type": "audio", "data": "AAEC/w==", "mimeType": "audio/wav"}]},
    "weather": lambda _: text("Mild.", structuredContent={"celsius": 18}),
    "die": lambda _: sys.exit("out of memory"),
    "hang": hang,
    "write": write,
    "settings": settings,
}
SCHEMA = {"type": "object", "properties": {"numbers": {"type": "array", "items": {"type": "integer"}}}}


def answer(method, params):
    if method == "initialize":
        about = {"name": "handwritten", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        page = [{"name": name, "inputSchema": SCHEMA} for name in list(TOOLS)[start : start + 2]]
        return {"tools": page, **({"nextCursor": str(start + 2)} if start + 2 < len(TOOLS) else {})}
    return TOOLS[params["name"]](params.get("arguments")) if method == "tools/call" else None


def stdio():
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            outcome = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


def http(port="0"):
    import uvicorn
    from mcp.server.mcpserver import MCPServer
    from starlette.responses import Response

    server = MCPServer("shop", log_level="ERROR")

    @server.tool()
    def stock(item: str) -> dict[str, int]:
        """How many are left."""
        return {item: 12, "crates": 1}

    @server.tool()
    def items() -> list[str]:
        """All that is sold."""
        return ["bolts", "nuts"]

    @server.tool()
    async def stall(die: bool = False) -> str:
        """Never answers."""
        if die:
            os._exit(1)
        return await asyncio.sleep(600)

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        allowed = scope["type"] != "http" or (b"x-badge", b"open-sesame") in scope["headers"]
        await (inner if allowed else Response(status_code=401))(scope, receive, send)

    listening = socket.create_server(("127.0.0.1", int(port)))
    print(listening.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listening])


if __name__ == "__main__":
    stdio() if sys.argv[1] == "stdio" else http(*sys.argv[2:])
