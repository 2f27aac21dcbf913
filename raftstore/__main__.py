from raftstore.project.cli import main

main()
