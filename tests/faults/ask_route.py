"""Run from an agent's shell: calls the route in ROUTE on that CLI's wire, and prints the reply."""

import json
import os
import sys
from http.client import HTTPConnection

url, token = os.environ["ROUTE"].split()
path, key = ("responses", "input") if sys.argv[1] == "codex" else ("messages", "messages")
body = {
    key: [{"role": "user", "content": "From the shell"}],
    "stop_sequences": ["scripted"],
    "tool_choice": {"type": "any"},
}
connection = HTTPConnection(url.removeprefix("http://"))
connection.request("POST", f"/v1/{path}", json.dumps(body), {"x-api-key": token})
print(connection.getresponse().read().decode())
