# KEY=$(openssl rand -hex 32) envsubst < key.yaml | kubectl create -f -
# As it stands the key is too short, and Oarlock refuses it.
apiVersion: v1
kind: Secret
metadata:
  name: oarlock-key
type: Opaque
immutable: true
stringData:
  key: "${KEY}"
