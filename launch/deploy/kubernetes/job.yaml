apiVersion: batch/v1
kind: Job
metadata:
  name: oarlock
spec:
  completionMode: Indexed
  # Both are --servers times --replicas, plus --workers.
  completions: 6
  parallelism: 6
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  # A new pod waits until the old one has checkpointed, or it would be a repeated rank.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # SIGTERM to one pod stops them all at a checkpoint, and their successors resume.
      - action: Ignore
        onExitCodes:
          containerName: node
          operator: In
          values: [143]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oarlock
    spec:
      subdomain: oarlock
      restartPolicy: Never
      # Must cover one step and one checkpoint.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node
          image: oarlock:0.1.0 # Built from ../Dockerfile. Every pod needs the same build.
          args:
            - node
            - /shared/job.toml
            - --out=/shared/run
            - --servers=2
            - --workers=4
            - --threads=4
            - --resume
            - --coordinator=oarlock-0.oarlock:7700
            - --key-file=/etc/oarlock/key
            # Pods may be scheduled minutes apart.
            - --set=cluster.start_seconds=600
          resources:
            requests:
              cpu: "4"
              memory: 8Gi
            limits:
              memory: 8Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: shared
              mountPath: /shared
            - name: key
              mountPath: /etc/oarlock
              readOnly: true
      volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: oarlock-shared
        - name: key
          secret:
            secretName: oarlock-key
            # Root owns it and fsGroup reads it. Oarlock refuses the default, 0644.
            defaultMode: 0440
