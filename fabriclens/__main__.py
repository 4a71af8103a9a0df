from fabriclens.cli.main import main

main()
