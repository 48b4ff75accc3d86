# Scores with the model that a job publishes, at http://oarlock-serve:8000.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oarlock-serve
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: oarlock-serve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oarlock-serve
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000 # For the token.
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: serve
          image: oarlock:0.1.0
          args:
            - serve
            - $(PROJECT)/published # The job's publish.to. A run or a bundle will do too.
            - --host=0.0.0.0
            - --port=8000
            - --threads=2
            - --token-file=/etc/oarlock/token
          envFrom:
            - secretRef:
                name: oarlock-store
          env:
            - {name: TMPDIR, value: /scratch}
          ports:
            - {name: http, containerPort: 8000}
          # A large model takes a while to fetch.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
              ephemeral-storage: 10Gi # Twice the model.
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /scratch
            - name: token
              mountPath: /etc/oarlock
              readOnly: true
      volumes:
        - name: scratch
          emptyDir: {}
        - name: token
          secret:
            secretName: oarlock-token
            defaultMode: 0440
---
apiVersion: v1
kind: Service
metadata:
  name: oarlock-serve
spec:
  selector:
    app.kubernetes.io/name: oarlock-serve
  ports:
    - {name: http, port: 8000, targetPort: http}
