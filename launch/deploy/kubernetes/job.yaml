apiVersion: batch/v1
kind: Job
metadata:
  name: oarlock
spec:
  completionMode: Indexed
  # Both are --servers times --replicas, plus --workers.
  completions: 6
  parallelism: 6
  # An eviction stops all pods at a checkpoint, and counts once for each. Their successors resume.
  backoffLimitPerIndex: 10
  maxFailedIndexes: 0
  # A pod on an unreachable host stays terminating until that host returns, so do not wait for it.
  # Kubernetes allows this only without a podFailurePolicy.
  podReplacementPolicy: TerminatingOrFailed
  # Pod 0 coordinates. When it has finished, a replacement that has yet to start is not needed.
  successPolicy:
    rules:
      - succeededIndexes: "0"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oarlock
    spec:
      subdomain: oarlock
      restartPolicy: Never
      # Must cover one step and one checkpoint.
      terminationGracePeriodSeconds: 120
      # Kubernetes would wait 5 minutes before it gives up a pod on a lost host.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000 # For the key.
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node
          image: oarlock:0.1.0 # Built from ../Dockerfile. Every pod needs the same build.
          args:
            - node
            - $(PROJECT)/job.toml
            - --out=$(PROJECT)/run
            - --servers=2
            - --workers=4
            - --threads=4
            - --resume
            - --coordinator=oarlock-0.oarlock:7700
            - --key-file=/etc/oarlock/key
            # Pods may be scheduled minutes apart.
            - --set=cluster.start_seconds=600
            # For tables beyond the pods' memory, add --set=cluster.spill=/scratch/spill, and four
            # times a server's tables to ephemeral-storage.
          envFrom:
            - secretRef:
                name: oarlock-store
          env:
            - {name: TMPDIR, value: /scratch}
          resources:
            requests:
              cpu: "4"
              memory: 8Gi
              ephemeral-storage: 20Gi # The parsed data, and one checkpoint.
            limits:
              memory: 8Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /scratch
            - name: key
              mountPath: /etc/oarlock
              readOnly: true
      volumes:
        - name: scratch
          emptyDir: {}
        - name: key
          secret:
            secretName: oarlock-key
            # Root owns it and fsGroup reads it. Oarlock refuses the default, 0644.
            defaultMode: 0440
