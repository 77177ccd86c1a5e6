from pathlib import Path

import click


@click.command("report")
@click.argument("results_dir", type=click.Path(file_okay=False, path_type=Path), default="results")
def command(results_dir: Path) -> None:
    """Write a page of figures, tables and verdicts on claims.

    Writes README.md and figures/ in RESULTS_DIR (default: results) from the runs in it. RESULTS_DIR may also
    be the folder of one run. Quick runs never enter a report of full ones.
    """
    from mlmtl_cli.experiment.report.page import write_report

    click.echo(write_report(results_dir))
