#!/usr/bin/env python3
"""Starts a run of the job "order", approves it and prints its result. docs/job-api.md has that job.

Usage: SCHEDULER_TOKEN=... order.py http://127.0.0.1:8080
"""
import json
import os
import sys
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import Request, urlopen


def call(path, body=None):
    headers = {"Authorization": "Bearer " + os.environ["SCHEDULER_TOKEN"]}
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(Request(sys.argv[1].rstrip("/") + "/v1/runs/" + path, data, headers), timeout=60) as answer:
            return json.load(answer)
    except HTTPError as error:
        sys.exit(json.load(error)["message"])
    except URLError as error:
        sys.exit(f"cannot reach {sys.argv[1]}: {error.reason}")


if len(sys.argv) != 2 or "SCHEDULER_TOKEN" not in os.environ:
    sys.exit(__doc__)

# The id and the key make both calls safe to repeat.
run = call("start", {"job": "order", "id": "order-7", "input": {"item": "tea"}})
call("signal", {"id": run["id"], "name": "approval", "value": {"by": "ada"}, "key": "ada"})
while not (result := call("result?" + urlencode({"id": run["id"]})))["ended"]:
    pass  # Each call waits for up to 25 seconds.
if result["state"] != "succeeded":
    sys.exit(result["failure"]["message"])
print(json.dumps(result["output"]))
