#!/usr/bin/env python3
"""Prints a Rowcast feed as JSON lines, and resumes by itself.

    ROWCAST_TOKEN=rcp_... follow.py https://rowcast.example
"""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator


def frames(url: str, cursor: str) -> Iterator[dict[str, str]]:
    headers = {"Authorization": f"Bearer {os.environ['ROWCAST_TOKEN']}", "Last-Event-ID": cursor}
    # Keepalives come every 25 s, so a minute's silence is a dead connection.
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60) as response:
        frame: dict[str, str] = {}
        for line in response:
            if line == b"\n":
                yield frame
                frame = {}
            else:
                field, _, value = line.decode().partition(":")
                frame[field] = value.strip()


def follow(base: str) -> None:
    cursor = ""
    while True:
        try:
            for frame in frames(f"{base}/api/events", cursor):
                event, data = frame.get("event", ""), json.loads(frame.get("data", "{}"))
                if event == "stream.ready" and not data["resumed"]:
                    # Whatever a script keeps must be fetched again here.
                    cursor = data["last_event_id"]
                    print(json.dumps({"event": "refetch"}), flush=True)
                elif event.startswith(("resource.", "access.")):
                    print(json.dumps({"event": event, **data}), flush=True)
                cursor = frame.get("id", cursor)
        except urllib.error.HTTPError as error:
            if error.code in (400, 401, 403):
                sys.exit(json.load(error)["message"])
        except (OSError, http.client.HTTPException, UnicodeDecodeError) as error:
            print(f"reconnecting: {error}", file=sys.stderr)
        time.sleep(1)


if __name__ == "__main__":
    follow(sys.argv[1])
