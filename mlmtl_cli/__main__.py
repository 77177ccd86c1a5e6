from mlmtl_cli.cli import main

main(prog_name="mlmtl")
