from blockspike.scripts.cli import main

main()
