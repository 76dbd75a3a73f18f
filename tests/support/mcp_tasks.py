"""How an MCP task may go: the requests after its acceptance, their replies, and the record."""

TIMES = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}


def state(status, said=None, **more):
    task = {"taskId": "t1", "status": status, "ttl": 60_000, **TIMES, **more}
    return task | ({"statusMessage": said} if said else {})


def output(text, is_error=False):
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def get(*args, **more):
    return "tasks/get", {"result": state(*args, **more)}


def fetch(*args):
    return "tasks/result", {"result": output(*args)}


def refuse(method, code, message):
    return method, {"error": {"code": code, "message": message}}


ACCEPTED = {
    "2025-11-25": {"task": state("working")},
    "2026-07-28": {"resultType": "task", **state("working")},
}
CRASH = {"code": -32603, "message": "disk full"}
# For each, the steps, and then the record's outcome and its message or else its output.
COURSES = {
    "2025-11-25": {
        "succeeds": ([get("working", "half"), get("completed"), fetch("done")], "ok", "done"),
        "is awaited": ([fetch("disk full", True)], "error", "disk full"),
        "is flagged": ([get("completed"), fetch("disk full", True)], "error", "disk full"),
        "fails": ([get("failed"), fetch("disk full")], "error", "disk full"),
        "fails unfetched": ([get("failed", "disk full")], "error", "disk full"),
        "succeeds unfetched": ([get("completed")], "ok", None),
        "fails with no result": (
            [get("failed", "disk full"), refuse("tasks/result", -32603, "no result is stored")],
            "error",
            "disk full",
        ),
        "crashes": ([("tasks/result", {"error": CRASH})], "error", "disk full"),
        "is fetched early": (
            [refuse("tasks/result", -32602, "Task not completed yet"), fetch("done")],
            "ok",
            "done",
        ),
        "is listed": (
            [("tasks/list", {"result": {"tasks": [state("failed", "it timed out")]}})],
            "timeout",
            "it timed out",
        ),
        "is cancelled": ([("tasks/cancel", {"result": state("cancelled")})], "cancelled", None),
    },
    "2026-07-28": {
        "succeeds": (
            [get("input_required"), get("working"), get("completed", result=output("done"))],
            "ok",
            "done",
        ),
        "is flagged": ([get("completed", result=output("disk full", True))], "error", "disk full"),
        "fails": ([get("failed", error=CRASH), get("failed", error=CRASH)], "error", "disk full"),
        "outlasts a bad poll": (
            [refuse("tasks/get", -32603, "try again"), get("completed", result=output("done"))],
            "ok",
            "done",
        ),
        "is gone": ([refuse("tasks/get", -32602, "Task has expired")], "error", "Task has expired"),
        "is cancelled": ([("tasks/cancel", {"result": {}})], "cancelled", None),
    },
}
CASES = [(form, name) for form, courses in COURSES.items() for name in courses]


def summary(record):
    return record.outcome, record.error_message or record.output_preview
