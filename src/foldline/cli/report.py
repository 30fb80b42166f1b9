"""`foldline report`."""

from contextlib import closing

import typer

from foldline.cli.durations import parse_since_time
from foldline.cli.options import ConfigPathOption, JsonOption, SinceOption, TenantOption
from foldline.cli.output import print_json
from foldline.cli.progress_bar import show_progress
lazy from foldline.cli.report_output import MAX_PRINTED_VALUES, build_json_report, print_text_report
lazy from foldline.config import load_tenant_config
lazy from foldline.report.builder import build_report
lazy from foldline.report.workers import analyze_record
lazy from foldline.store import Store

app = typer.Typer()


@app.command("report")
def print_report(
    age: SinceOption = None,
    as_json: JsonOption = False,
    tenant_name: TenantOption = "default",
    config_path: ConfigPathOption = None,
) -> None:
    """Print the bill, the savings, the blocks, and whether each masked value ever left unmasked."""
    since = parse_since_time(age)
    config = load_tenant_config(config_path, tenant_name)
    with closing(Store.open(config)) as store:
        tenant = store.get_tenant(tenant_name)
        with show_progress("Analyzing the record") as on_progress:
            analyze_record(config, tenant, on_progress)
        report = build_report(config, tenant, since, value_limit=None if as_json else MAX_PRINTED_VALUES)
    if as_json:
        print_json(build_json_report(report, since))
    else:
        print_text_report(report, since)
