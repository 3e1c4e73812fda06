from evoproc.cli.main import main

main(prog_name="evoproc")
