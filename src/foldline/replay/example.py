"""A synthetic coding session, in which an agent migrates a shop's money handling from floats to `Decimal`.

The secrets are assembled at run time, so that no source file contains anything that resembles a key.
"""

import random
import string
from typing import NamedTuple

from foldline.hosts.recording import Recording, Segment
from foldline.wire.codec import Json

BUDGET_TOKENS = 20_000

_RANDOM_SEED = 7
_MODULES = (
    *("invoice", "refund", "coupon", "shipping", "tax", "payout", "wallet", "basket", "deposit", "tariff"),
    *("voucher", "royalty", "rebate", "tip", "duty", "rental", "credit", "donation", "penalty", "bundle"),
)
_VERBS = ("total", "split", "prorate", "convert", "settle", "estimate", "cap", "adjust", "reverse", "accrue")
_FUNCTION_TEMPLATE = '''
def {name}(order, rate={rate}, *, currency="EUR"):
    """{verb} the {module} amounts of one order, in its own currency."""
    lines = [line for line in order.lines if line.kind == "{module}"]
    if not lines:
        log.debug("order %s has no {module} lines", order.number)
        return 0
    amount = sum(line.quantity * line.unit_price for line in lines)
    if order.currency != currency:
        amount = amount * exchange_rate(order.currency, currency)
    if amount > {limit}:
        audit.flag(order, reason="{module} above the limit", amount=amount)
    {return_statement}
'''
_FLOAT_RETURN = "return round(amount * rate, 2)"
_DECIMAL_RETURN = "return to_cents(amount * Decimal(str(rate)))"
_TASKS = ("Find the cause", "Move each module to Decimal", "Write the release note")
_TOOL_DESCRIPTIONS = {
    "Read": "Read a file.",
    "Edit": "Replace text in a file.",
    "Write": "Write a file.",
    "Bash": "Run a shell command.",
    "TodoWrite": "Replace the task list.",
}


class _Commit(NamedTuple):
    function_name: str
    commit_hash: str


def create_example_recording() -> Recording:
    builder = _SessionBuilder()
    builder.add_message(
        "user", "Some customers are charged a cent more than their invoice says. Find out why and fix it."
    )
    builder.add_task_list(completed_count=0)
    builder.add_investigation()
    builder.add_message(
        "assistant", f"Amounts are rounded as floats in {len(_MODULES)} modules. Shall I move them to Decimal?"
    )
    builder.add_message("user", "Yes, with one commit for each module. Keep every public signature as it is.")
    builder.add_task_list(completed_count=1)
    commits = [builder.add_migration(module) for module in _MODULES]
    builder.add_message("assistant", "Every module now rounds through `to_cents`, and the tests pass.")
    builder.add_message("user", "Good. Write a release note that lists each function and its commit.")
    note = "\n".join(f"- `{commit.function_name}` rounds half to even ({commit.commit_hash})" for commit in commits)
    builder.add_tool_round("Write", {"file_path": "RELEASE.md", "content": note}, "Written.")
    builder.add_task_list(completed_count=len(_TASKS))
    builder.add_message("assistant", "The note is in RELEASE.md.")
    request_fields = {
        "model": "claude-sonnet-4-5",
        "max_tokens": 8000,
        "system": "You are a coding agent. Work in small steps, and run the tests after each.",
        "tools": [
            {"name": name, "description": description, "input_schema": {"type": "object"}}
            for name, description in _TOOL_DESCRIPTIONS.items()
        ],
    }
    return Recording("messages", request_fields, [builder.segment])


class _SessionBuilder:
    """Appends items in the format of the Messages API to `segment`."""

    def __init__(self) -> None:
        self.segment = Segment()
        self._random = random.Random(_RANDOM_SEED)

    def add_message(self, role: str, content: str | list[Json]) -> None:
        self.segment.add_item({"role": role, "content": content})

    def add_tool_round(self, tool: str, arguments: Json, output: str, assistant_text: str = "") -> None:
        call_id = f"toolu_{len(self.segment.items):04}"
        blocks: list[Json] = [{"type": "text", "text": assistant_text}] if assistant_text else []
        blocks.append({"type": "tool_use", "id": call_id, "name": tool, "input": arguments})
        self.add_message("assistant", blocks)
        self.add_message("user", [{"type": "tool_result", "tool_use_id": call_id, "content": output}])

    def add_task_list(self, completed_count: int) -> None:
        todos = [
            {"content": task, "status": "completed" if index < completed_count else "pending"}
            for index, task in enumerate(_TASKS)
        ]
        self.add_tool_round("TodoWrite", {"todos": todos}, "The list is updated.")

    def add_investigation(self) -> None:
        """Add tool rounds that expose credentials and email addresses."""
        database_url = f"postgresql://shop:{self._generate_string(18)}@db.internal:5432/shop"
        variables = {
            "DATABASE_URL": database_url,
            "STRIPE_SECRET_KEY": "_".join(["sk", "live", self._generate_string(32)]),
            "GITHUB_TOKEN": "_".join(["ghp", self._generate_string(36)]),
            "AWS_ACCESS_KEY_ID": "AK" + "IA" + self._generate_string(16, string.ascii_uppercase + "234567"),
        }
        env_file = "\n".join(f"{name}={value}" for name, value in variables.items())
        self.add_tool_round("Read", {"file_path": ".env"}, env_file, "First, how to reach the database.")

        rows = ["order | customer | charged | invoiced"]
        for order in range(4101, 4106):
            mailbox = self._generate_string(7, string.ascii_lowercase)
            domain = self._generate_string(8, string.ascii_lowercase)
            rows.append(f"{order} | {mailbox}@{domain}.net | {order % 90}.30 | {order % 90}.29")
        command = f"psql {database_url} -c 'select * from mismatched_orders'"
        self.add_tool_round("Bash", {"command": command}, "\n".join(rows), "Now the orders that disagree.")

        source = "def to_cents(amount):\n    return amount.quantize(Decimal('0.01'), ROUND_HALF_EVEN)\n"
        arguments = {"file_path": "shop/money.py", "content": source}
        self.add_tool_round("Write", arguments, "Written.", "Floats round the wrong way.")

    def add_migration(self, module: str) -> _Commit:
        """Add the tool rounds that read, edit, test and commit `module`."""
        path = f"shop/{module}.py"
        function_names = [f"{verb}_{module}" for verb in _VERBS]
        faulty_name = self._random.choice(function_names)
        commit_hash = self._generate_string(9, "0123456789abcdef")

        lines = self._generate_module(module, faulty_name).splitlines()
        listing = "\n".join(f"{number:>4}\t{line}" for number, line in enumerate(lines, 1))
        self.add_tool_round("Read", {"file_path": path}, listing, f"Next is the {module} module.")

        edit = {"file_path": path, "old_string": _FLOAT_RETURN, "new_string": _DECIMAL_RETURN}
        self.add_tool_round("Edit", edit, "Edited.", f"`{faulty_name}` rounds a float.")

        test_cases = [f"{name}[{currency}]" for name in function_names for currency in ("EUR", "USD", "JPY", "CHF")]
        test_output = "".join(f"tests/test_{module}.py::test_{case} PASSED\n" for case in test_cases)
        test_output += f"{len(test_cases)} passed"
        self.add_tool_round("Bash", {"command": f"pytest -v tests/test_{module}.py"}, test_output)

        subject = f"Round {faulty_name} as a Decimal"
        commit_command = f"git commit -m '{subject}' {path}"
        self.add_tool_round("Bash", {"command": commit_command}, f"[decimal {commit_hash}] {subject}")
        return _Commit(faulty_name, commit_hash)

    def _generate_module(self, module: str, faulty_name: str) -> str:
        return "".join(
            _FUNCTION_TEMPLATE.format(
                name=f"{verb}_{module}",
                verb=verb.title(),
                module=module,
                rate=self._random.randint(1, 99) / 100,
                limit=self._random.randint(2, 90) * 100,
                return_statement=_FLOAT_RETURN if f"{verb}_{module}" == faulty_name else "return amount",
            )
            for verb in _VERBS
        )

    def _generate_string(self, length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(self._random.choices(alphabet, k=length))
