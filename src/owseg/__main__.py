from owseg.cli.main import main

main()
