"""`make bench`: raftstore beside etcd on one machine. Each section yields rows of a Markdown table."""
