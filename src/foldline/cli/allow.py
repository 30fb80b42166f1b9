"""`foldline allow`."""

from typing import Annotated

import typer

from foldline.cli.options import ConfigPathOption, JsonOption, TenantOption, open_tenant
from foldline.cli.output import print_json
lazy from foldline.config import Redaction
lazy from foldline.redact import KnownValues, Masker, Scanner
lazy from foldline.store.allowed_values import allow_value

app = typer.Typer()


@app.command("allow")
def allow_masked_value(
    masked_text: Annotated[
        str, typer.Argument(metavar="PLACEHOLDER", help="A placeholder of the value, or its whole masked form.")
    ],
    as_json: JsonOption = False,
    tenant_name: TenantOption = "default",
    config_path: ConfigPathOption = None,
) -> None:
    """Stop masking a value that is not sensitive, from the next turn on."""
    with open_tenant(config_path, tenant_name) as tenant:
        allowed = allow_value(tenant, Masker(Scanner(Redaction()), tenant.mask_key, KnownValues()), masked_text)
    # The value is not printed, because an agent may run this command and read its output.
    if as_json:
        print_json({"placeholder": allowed.masked_text, "kind": allowed.kind})
    else:
        print(f"Allowed {allowed.masked_text} ({allowed.kind}). It is sent unmasked from the next turn on.")
