# TOKEN=$(openssl rand -hex 32) envsubst < token.yaml | kubectl create -f -
# The clients of serve.yaml send it. As it stands it is too short, and Oarlock refuses it.
apiVersion: v1
kind: Secret
metadata:
  name: oarlock-token
type: Opaque
immutable: true
stringData:
  token: "${TOKEN}"
