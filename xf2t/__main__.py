from xf2t.cli.app import main

main()
