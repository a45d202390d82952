from tokenplan.cli.main import main

main()
