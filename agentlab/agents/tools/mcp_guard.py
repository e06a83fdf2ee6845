"""A script that runs an MCP server's command, and ends all its processes once Python has gone.

The SDK starts a server in a session of its own. When a kernel is killed, no signal reaches the server,
and one that is busy never notices that its input has closed. The standard library only, for a quick start.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

COMMAND = "AGENTLAB_MCP_COMMAND"  # the variable that holds it, so that `ps` lists the server only once


def _watch(parent: int, server: "subprocess.Popen[bytes]") -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    server.terminate()
    time.sleep(1)
    server.kill()


def main() -> None:
    command = json.loads(os.environ.pop(COMMAND))
    told_to_end = threading.Event()
    # The whole group gets this signal, so go on waiting for the server.
    signal.signal(signal.SIGTERM, lambda *_: told_to_end.set())
    try:
        server = subprocess.Popen(command)
        threading.Thread(target=_watch, args=(int(sys.argv[1]), server), daemon=True).start()
        if server.wait() and not told_to_end.is_set():
            print(f"(exit code {server.returncode})", file=sys.stderr, flush=True)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
