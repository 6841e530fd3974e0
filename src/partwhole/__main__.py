from partwhole.cli import main

main()
