from rlshap.cli import main

main()
