from bisect_ort.cli.app import main

main()
