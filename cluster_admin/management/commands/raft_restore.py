from cluster_admin.management.node_commands import NodeCommand

Command = NodeCommand
