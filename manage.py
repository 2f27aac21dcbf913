#!/usr/bin/env python3
from raftstore.project.cli import main

if __name__ == "__main__":
    main()
