from pathlib import Path

import click


@click.command("report")
@click.argument("results_dir", type=click.Path(file_okay=False, path_type=Path), default="results")
@click.option("--replace", is_flag=True, help="Put each full run on the page, even in place of a larger one.")
def command(results_dir: Path, replace: bool) -> None:
    """Write a page of figures, tables and verdicts on claims.

    Writes README.md, figures/ and scores/ in RESULTS_DIR (default: results), from the runs in it and the
    scores of earlier reports. RESULTS_DIR may also be the folder of one run. Nothing is removed from the
    page, and a smaller run never takes the place of a larger one.
    """
    from mlmtl_cli.experiment.report.page import write_report

    click.echo(write_report(results_dir, replace))
