# Gives pod 0, which coordinates, the name oarlock-0.oarlock.
apiVersion: v1
kind: Service
metadata:
  name: oarlock
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: oarlock
  ports:
    - name: coordinator
      port: 7700
