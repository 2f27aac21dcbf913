# A shell with one node's volume, for `raftstore raft_recover` or to restore a file. Scale the nodes to 0 first.
# A cluster that has lost every volume does not need it, since it restores itself.
apiVersion: v1
kind: Pod
metadata:
  name: raftstore-rescue
spec:
  enableServiceLinks: false
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: rescue
      image: registry.example.com/raftstore:0.3.0
      command: [sleep, infinity]
      # raft_restore reads the later revocations from the backup location.
      envFrom:
        - secretRef: {name: raftstore-backups, optional: true}
      env:
        - {name: RAFTSTORE_SECRET_FILE, value: /run/secrets/raftstore/secret}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /var/lib/raftstore}
        - {name: secrets, mountPath: /run/secrets/raftstore, readOnly: true}
  volumes:
    - name: data
      # The volume of the node that still has its data.
      persistentVolumeClaim: {claimName: data-raftstore-0}
    - name: secrets
      secret: {secretName: raftstore}
