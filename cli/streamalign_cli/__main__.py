from streamalign_cli.main import main

main()
