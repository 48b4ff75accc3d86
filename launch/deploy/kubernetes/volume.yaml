# Holds the job file, the data and the run folder. Its storage class must let many hosts mount it,
# and honour file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oarlock-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
