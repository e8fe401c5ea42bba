"""The cheapest action that Salt's reactor can take and that leaves a trace."""

import json
import time
from typing import Any


def arrival(path: str, event: dict[str, Any]) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(json.dumps({**event, "arrived": time.time()}) + "\n")
