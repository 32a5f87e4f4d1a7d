from nightfleet.cli import main

main()
