# PROJECT=s3://BUCKET/FOLDER envsubst < store.yaml | kubectl create -f -
# Every pod gets these as variables. One that is empty counts as unset, so with a service account's
# web identity only PROJECT and AWS_REGION need values. Give the pods its serviceAccountName then.
apiVersion: v1
kind: Secret
metadata:
  name: oarlock-store
type: Opaque
stringData:
  PROJECT: "${PROJECT}" # The folder that has job.toml, and gets the run.
  AWS_ACCESS_KEY_ID: "${AWS_ACCESS_KEY_ID}"
  AWS_SECRET_ACCESS_KEY: "${AWS_SECRET_ACCESS_KEY}"
  AWS_SESSION_TOKEN: "${AWS_SESSION_TOKEN}"
  AWS_REGION: "${AWS_REGION}"
  AWS_ENDPOINT_URL: "${AWS_ENDPOINT_URL}"
